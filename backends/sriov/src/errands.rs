//! Gets the answers that can block, without waiting long for them.
//!
//! Some attributes and netlink calls wait for firmware, or for the kernel's network lock, which a
//! driver can hold for seconds. They are fetched on threads, one for each card, so a stuck card
//! holds up no other. Meanwhile the last answer stands, and a late one prompts another scan.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use devplug_sdk::{Host, PciAddress};
use devplug_sysfs::SlowFile;

use crate::netlink::{self, Family};

/// How long a scan waits for a first answer, and for a fresh one.
const PATIENCE: Duration = Duration::from_secs(1);
const PATIENCE_FOR_FRESH: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Question {
    /// An attribute that never changes.
    Constant(SlowFile),
    /// One that follows the link.
    Variable(SlowFile),
    /// A card's DDP package, which is loaded with its driver, so its interface's index dates it.
    Ddp(PciAddress, Option<u32>),
    /// The interfaces that default routes leave through, joined by spaces.
    Routes(Family),
}

/// The text, if there is one, or why that is not known.
pub(crate) type Answer = Result<Option<String>, String>;
/// The card that a thread works for, or `None` for the routes.
type Lane = Option<PciAddress>;

pub(crate) struct Errands {
    host: Arc<dyn Host>,
    /// Goes up with each event and each full scan.
    epoch: u64,
    /// Each with the epoch in which it was asked.
    answers: BTreeMap<Question, (Answer, u64)>,
    /// The questions of this scan.
    asked: BTreeSet<Question>,
    queued: BTreeMap<Lane, BTreeSet<Question>>,
    running: BTreeSet<Lane>,
    channel: (mpsc::Sender<News>, mpsc::Receiver<News>),
}

enum News {
    Answer(Question, Answer, u64),
    Done(Lane),
}

impl Question {
    fn is_variable(&self) -> bool {
        matches!(self, Self::Variable(_) | Self::Routes(_))
    }

    fn answer(&self) -> Answer {
        match self {
            Self::Constant(file) | Self::Variable(file) => file.read().map_err(|e| e.to_string()),
            Self::Ddp(address, _) => netlink::ddp_profile(*address).map_err(|e| e.to_string()),
            Self::Routes(family) => netlink::default_route_interfaces(*family)
                .map(|names| Some(names.join(" ")))
                .map_err(|error| error.to_string()),
        }
    }
}

impl Errands {
    pub(crate) fn new(host: Arc<dyn Host>) -> Self {
        Self {
            host,
            epoch: 0,
            answers: BTreeMap::new(),
            asked: BTreeSet::new(),
            queued: BTreeMap::new(),
            running: BTreeSet::new(),
            channel: mpsc::channel(),
        }
    }

    /// Starts a scan, and forgets what the last one did not ask.
    pub(crate) fn begin(&mut self, has_news: bool) {
        self.epoch += u64::from(has_news);
        let asked = std::mem::take(&mut self.asked);
        self.answers.retain(|question, _| asked.contains(question));
        while let Ok(news) = self.channel.1.try_recv() {
            self.take(news);
        }
    }

    /// The latest answer. [`settle`](Self::settle) fetches one that is missing or old.
    pub(crate) fn ask(&mut self, lane: Lane, question: Question) -> Answer {
        let known = self.answers.get(&question);
        // A failure may pass: a driver shows its interface before it answers devlink.
        let can_change = |answer: &Answer| question.is_variable() || answer.is_err();
        if known.is_none_or(|(answer, epoch)| can_change(answer) && *epoch < self.epoch) {
            self.queued.entry(lane).or_default().insert(question.clone());
        }
        let answer = known.map(|(answer, _)| answer.clone());
        self.asked.insert(question);
        answer.unwrap_or_else(|| Err("the kernel has not answered yet".to_owned()))
    }

    /// Fetches what was asked for. Returns whether any answer has changed.
    pub(crate) fn settle(&mut self) -> bool {
        let mut queued = std::mem::take(&mut self.queued);
        queued.retain(|lane, _| !self.running.contains(lane));
        let is_new = queued.values().flatten().any(|q| !self.answers.contains_key(q));
        let deadline = Instant::now() + if is_new { PATIENCE } else { PATIENCE_FOR_FRESH };
        let start = |(lane, questions)| self.start(lane, questions, deadline).then_some(lane);
        let started: Vec<Lane> = queued.into_iter().filter_map(start).collect();
        self.running.extend(&started);

        let mut has_changed = false;
        while started.iter().any(|lane| self.running.contains(lane))
            && let Ok(news) =
                self.channel.1.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            has_changed |= self.take(news);
        }
        has_changed
    }

    fn take(&mut self, news: News) -> bool {
        match news {
            News::Answer(question, answer, epoch) => {
                let old = self.answers.insert(question, (answer.clone(), epoch));
                old.is_none_or(|(old, _)| old != answer)
            }
            News::Done(lane) => {
                self.running.remove(&lane);
                false
            }
        }
    }

    /// If no thread can be had, the next scan tries again.
    fn start(&self, lane: Lane, questions: BTreeSet<Question>, deadline: Instant) -> bool {
        let host = Arc::clone(&self.host);
        let (sender, epoch) = (self.channel.0.clone(), self.epoch);
        let run = move || {
            for question in questions {
                let answer = question.answer();
                let _ = sender.send(News::Answer(question, answer, epoch));
            }
            let _ = sender.send(News::Done(lane));
            if Instant::now() >= deadline {
                host.wake();
            }
        };
        thread::Builder::new().name("sriov-errand".into()).spawn(run).is_ok()
    }
}

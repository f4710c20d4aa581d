//! This module collects the figures, and prints them side by side.

use std::time::{Duration, Instant};

use comfy_table::{Table, presets};

use crate::fake_node::{FakeNode, Hardware};
use crate::plugin::{Plugin, Running};

/// One cell of the table.
#[derive(Clone, Default)]
pub struct Figure {
    text: String,
    /// The number behind the text, for ratios.
    value: Option<f64>,
}

/// The table of results so far.
pub struct Results {
    pub plugins: Vec<Plugin>,
    rows: Vec<(String, Vec<Figure>)>,
    ratios: Vec<[String; 2]>,
}

impl Figure {
    pub fn mebibytes(value: f64) -> Self {
        Self { text: format!("{value:.1} MiB"), value: Some(value) }
    }

    pub fn percent(value: f64) -> Self {
        Self { text: format!("{value:.4}%"), value: Some(value) }
    }
}

impl From<String> for Figure {
    fn from(text: String) -> Self {
        Self { text, value: None }
    }
}

impl From<Duration> for Figure {
    fn from(duration: Duration) -> Self {
        Self { text: time(duration), value: Some(duration.as_secs_f64()) }
    }
}

impl Results {
    pub fn new(plugins: Vec<Plugin>) -> Self {
        Self { plugins, rows: Vec::new(), ratios: Vec::new() }
    }

    /// Adds the rows `names`, and fills them for each plugin that `can` accepts.
    pub fn add<const N: usize, F: Into<Figure>>(
        &mut self,
        names: [impl AsRef<str>; N],
        can: impl Fn(&Plugin) -> bool,
        mut measure: impl FnMut(&Plugin) -> Option<[F; N]>,
    ) {
        let first = self.rows.len();
        self.rows.extend(names.map(|name| (name.as_ref().to_owned(), Vec::new())));
        for plugin in &self.plugins {
            let missing = |word: &str| std::array::from_fn(|_| word.to_owned().into());
            let cells: [Figure; N] = match can(plugin) {
                true => measure(plugin).map_or_else(|| missing("never"), |all| all.map(F::into)),
                false => missing(""),
            };
            for ((name, row), cell) in self.rows[first..].iter_mut().zip(cells) {
                if !cell.text.is_empty() {
                    eprintln!("{name}: {} {}", plugin.name, cell.text);
                }
                row.push(cell);
            }
        }
    }

    /// Starts each plugin that can serve `hardware`, and fills the rows `names` with `measure`.
    pub fn on<const N: usize, F: Into<Figure>>(
        &mut self,
        names: [impl AsRef<str>; N],
        hardware: Hardware,
        mut measure: impl FnMut(&mut FakeNode, &Running) -> Option<[F; N]>,
    ) {
        self.add(
            names,
            |plugin| plugin.devices(hardware) > 0,
            |plugin| {
                let mut node = FakeNode::new(hardware);
                let running = plugin.start(&node)?;
                measure(&mut node, &running)
            },
        );
    }

    /// Records devplugd's figure in `row` as a multiple of the other plugins' figures together.
    pub fn compare_with_peers(&mut self, row: &str) {
        self.compare(format!("{row}, to the others'"), self.sum(row, true), self.sum(row, false));
    }

    /// Records devplugd's figure in `row` as a multiple of its figure in `base`.
    pub fn compare_rows(&mut self, row: &str, base: &str) {
        self.compare(format!("{row}, to \"{base}\""), self.sum(row, true), self.sum(base, true));
    }

    fn compare(&mut self, name: String, figure: Option<f64>, base: Option<f64>) {
        let ratio = |(figure, base): (f64, f64)| match figure / base {
            ratio @ 0.5.. => format!("{ratio:.2}"),
            ratio => format!("1/{:.1}", ratio.recip()),
        };
        self.ratios.extend(figure.zip(base).map(|pair| [name, ratio(pair)]));
    }

    /// Returns the figure of the first devplugd in `row`, or else the sum of the other plugins'.
    fn sum(&self, row: &str, is_ours: bool) -> Option<f64> {
        let (_, cells) = self.rows.iter().find(|(name, _)| name == row)?;
        let cells = self.plugins.iter().zip(cells).filter(|(one, _)| one.is_ours() == is_ours);
        let mut values = cells.filter_map(|(_, cell)| cell.value);
        if is_ours { values.next() } else { values.reduce(|sum, value| sum + value) }
    }

    pub fn print(self) {
        let (mut figures, mut ratios) = (Table::new(), Table::new());
        let names = self.plugins.iter().map(|plugin| plugin.name.as_str());
        figures.load_style(presets::ASCII_MARKDOWN).set_header(["Median"].into_iter().chain(names));
        for (name, cells) in self.rows {
            figures.add_row([name].into_iter().chain(cells.into_iter().map(|cell| cell.text)));
        }
        ratios.load_style(presets::ASCII_MARKDOWN).set_header(["devplugd's figure", "Ratio"]);
        println!("{figures}\n\n{}", ratios.add_rows(self.ratios));
    }
}

/// Runs up to `most` rounds, but starts none beyond the third once 10 s have passed. Returns `None`
/// if a round fails.
pub fn rounds<T>(most: usize, mut round: impl FnMut(usize) -> Option<T>) -> Option<Vec<T>> {
    let start = Instant::now();
    let is_due = |number: &usize| *number < 3 || start.elapsed() < Duration::from_secs(10);
    (0..most).take_while(is_due).map(&mut round).collect()
}

pub fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

pub fn time(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds @ 1.0.. => format!("{seconds:.1} s"),
        seconds @ 0.1.. => format!("{:.0} ms", seconds * 1e3),
        seconds @ 0.01.. => format!("{:.1} ms", seconds * 1e3),
        seconds => format!("{:.2} ms", seconds * 1e3),
    }
}

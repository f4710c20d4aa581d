use super::*;

#[test]
fn a_librarys_valid_labels_count_and_a_failure_costs_no_device() {
    let rig = faulty("");
    let outcome = rig.run(&["labels"]);
    assert_eq!(outcome.stdout, "acme.com/card.present=true\nacme.com/first=a\n");
    assert!(outcome.stderr.contains("acme.com/text: ") && outcome.stderr.contains("reserved"));
    script(&rig, "labels.fail", true);
    let outcome = rig.run(&["labels"]);
    assert_eq!(outcome.stdout, "acme.com/card.present=true\n");
    assert!(outcome.stderr.contains("no luck in labels"), "{outcome:?}");
}

#[test]
fn no_library_is_asked_for_labels_without_cluster() {
    let rig = faulty("");
    script(&rig, "labels.crash", true);
    assert_eq!(ids(&rig.devices(), CARDS), ["a", "b"]);
    assert_eq!(rig.run(&["labels"]).status, 1);
}

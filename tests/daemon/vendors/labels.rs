use super::*;

/// Returns a rig whose library is built with the present header, and so has labels.
fn labelling() -> Rig {
    let rig = faulty("");
    rig.compile("libacme.so", &["-Icrates/sdk/include", "-pthread", "tests/kit/faulty.c"]);
    rig
}

#[test]
fn a_library_of_the_first_abi_is_not_asked() {
    let outcome = faulty("").run(&["labels"]);
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("acme.com/card.present=true\n", ""));
}

#[test]
fn a_librarys_valid_labels_count_and_a_failure_costs_no_device() {
    let rig = labelling();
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
    let rig = labelling();
    script(&rig, "labels.crash", true);
    assert_eq!(ids(&rig.devices(), CARDS), ["a", "b"]);
    assert_eq!(rig.run(&["labels"]).status, 1);
}

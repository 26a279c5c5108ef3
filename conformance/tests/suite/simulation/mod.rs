//! Whole jobs on a paused clock, against servers and connections that fail as a seed says.
//!
//! `FLUMEN_SEEDS=0..100000` chooses other seeds, and `FLUMEN_SEEDS=7` one.

mod api;
mod front;
mod network;
mod scenario;
mod trial;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use world::{Fault, World};

const USUAL_SEEDS: Range<u64> = 0..500;

/// In real time. A deadline on the paused clock would pass whenever the run waits for one of its threads.
const PATIENCE: Duration = Duration::from_secs(120);

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("FLUMEN_SEEDS") else { return USUAL_SEEDS };
    let number = |text: &str| text.parse::<u64>().expect("FLUMEN_SEEDS is N or N..M");
    text.split_once("..")
        .map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to))
}

fn report(world: &World) -> String {
    let (scenario, state) = (&world.scenario, world.state());
    let log: String = state.log.iter().map(|(millis, event)| format!("{millis:>6} ms  {event}\n")).collect();
    format!("{scenario:?}\n\n{}\n{log}", scenario.job())
}

#[test]
fn jobs_keep_their_promises_under_faults() {
    let (sender, trials) = mpsc::sync_channel(64);
    thread::spawn(move || seeds().try_for_each(|seed| sender.send(trial::run(seed)).ok()));
    let (mut failed, mut endings, mut faults) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
    for seed in seeds() {
        let Ok((world, ending)) = trials.recv_timeout(PATIENCE) else {
            panic!("FLUMEN_SEEDS={seed} panics or never ends:\n{}", report(&World::new(seed)));
        };
        *endings.entry(ending).or_insert(0) += 1;
        world.state().faults.iter().for_each(|&fault| *faults.entry(fault).or_insert(0) += 1);
        let violation = world.state().violations.first().cloned();
        if let Some(violation) = violation {
            println!("FLUMEN_SEEDS={seed}: {violation}");
            if failed.is_empty() {
                println!("{}", report(&world));
            }
            failed.push(seed);
        }
        if seed % 10_000 == 9_999 {
            println!("through seed {seed}, {} have failed", failed.len());
        }
    }
    println!("runs: {endings:?}\nfaults: {faults:?}");
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
    if seeds() == USUAL_SEEDS {
        assert_eq!((endings.len(), faults.len()), (5, Fault::OF_DIALS.len() + Fault::OF_REQUESTS.len()));
    }
}

/// Real threads write a `send`'s checkpoints and close every run, so those, and a run's last instant, may differ.
#[test]
fn a_seed_repeats_itself() {
    for seed in (0..40).filter(|&seed| !World::new(seed).scenario.last().work.is_send()) {
        let [(first, "complete"), (second, _)] = [seed; 2].map(trial::run) else { continue };
        let [mut first, mut second] = [first, second].map(|world| world.state().log.clone());
        let end = first[first.len() - 1].0.min(second[second.len() - 1].0);
        first.retain(|(millis, _)| *millis < end);
        second.retain(|(millis, _)| *millis < end);
        assert_eq!(first, second, "FLUMEN_SEEDS={seed}");
    }
}

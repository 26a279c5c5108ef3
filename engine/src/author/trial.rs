//! A job cut down to the first request of one step.

use parking_lot::Mutex;

use crate::exchange::plan::{Action, Concurrency, Mode, Policy, StepPlan};
use crate::expr::Globals;
use crate::job::Job;
use crate::run::plan::{Outline, Pipeline, Planner, Restart, Source, StagePlan};
use crate::store::OutputSettings;

/// Plans the steps of a job up to one of them, for a single row, with no output and no state.
#[derive(Debug)]
pub struct Trial<'a> {
    job: &'a Job,
    outline: Outline,
    /// The name of the step that is tried.
    step: &'a str,
    /// That step as the job has it, once it has been planned.
    plan: Mutex<Option<StepPlan>>,
}

impl<'a> Trial<'a> {
    /// Tries the step with this name or number or, without one, the first that takes rows.
    pub fn new(job: &'a Job, step: Option<&str>) -> Result<Self, String> {
        let names = job.step_names();
        let mut outline = Outline { state: None, restart: Restart::No, ..job.outline().clone() };
        let is_capture =
            |name: &&String| outline.captures_before.contains(name) || outline.captures_after.contains(name);
        let found = match step {
            Some(step) => names
                .iter()
                .find(|name| *name == step)
                .or_else(|| names.get(step.parse::<usize>().ok()?.checked_sub(1)?)),
            None => names.iter().find(|name| !is_capture(name)).or(names.first()),
        };
        let step = found.ok_or_else(|| match step {
            Some(step) if !names.is_empty() => {
                format!("the job has no step `{step}`; give a number, or one of: {}", names.join(", "))
            }
            _ => "the job has no step, so it makes no request".into(),
        })?;
        let through = |captures: &[String]| captures.iter().position(|name| name == step).map(|at| at + 1);
        outline.captures_before.truncate(through(&outline.captures_before).unwrap_or(usize::MAX));
        outline.captures_after.truncate(through(&outline.captures_after).unwrap_or(0));
        Ok(Self { job, outline, step, plan: Mutex::default() })
    }

    /// The name of the step that is tried.
    pub fn step(&self) -> &str {
        self.step
    }

    /// That step as the job has it, if the run has come far enough to plan it.
    pub fn plan(&self) -> Option<StepPlan> {
        self.plan.lock().clone()
    }

    /// Makes `step` take one request at a time and write nothing. The one that is tried hides no failure.
    fn tame(&self, mut step: StepPlan) -> Result<StepPlan, String> {
        let is_tried = step.name == self.step;
        if is_tried {
            *self.plan.lock() = Some(step.clone());
            (step.retry.times, step.on_error, step.response.save) = (0, Policy::Fail, None);
        } else if step.response.save.is_some() {
            return Err(format!(
                "`{}` comes first and saves a file, which only `flumen run` does",
                step.name
            ));
        }
        step.concurrency = Concurrency::Fixed(1);
        unreject(&mut step.on_error);
        for rule in &mut step.rules {
            if let Some(Action::Apply(policy)) = &mut rule.action {
                unreject(policy);
            }
        }
        Ok(step)
    }
}

impl Planner for Trial<'_> {
    fn outline(&self) -> &Outline {
        &self.outline
    }

    fn capture(&self, index: usize, globals: &Globals) -> Result<StepPlan, String> {
        self.tame(self.job.capture(index, globals)?)
    }

    fn pipeline(&self, globals: &Globals) -> Result<Pipeline, String> {
        let mut pipeline = Pipeline {
            source: Source { input: None, replay: None },
            stages: Vec::new(),
            output: OutputSettings::default(),
            rejects: OutputSettings::default(),
            may_reject: true,
            max_rejects: None,
        };
        if self
            .outline
            .captures_before
            .iter()
            .chain(&self.outline.captures_after)
            .any(|name| name == self.step)
        {
            return Ok(pipeline);
        }
        let Pipeline { mut source, stages, .. } = self.job.pipeline(globals)?;
        source.input.iter_mut().for_each(|input| unreject(&mut input.on_error));
        for StagePlan { step, .. } in stages {
            let (is_tried, step) = (step.name == self.step, self.tame(step)?);
            // A step that only reads may need several rows to give one. Any other gets a single row.
            if is_tried || !step.reads_only || step.mode == Mode::Send {
                let feeder = pipeline.stages.last_mut().map(|stage| &mut stage.step.limit);
                let limit = feeder.or(source.input.as_mut().map(|input| &mut input.limit));
                limit.into_iter().for_each(|limit| *limit = Some(1));
            }
            pipeline.stages.push(StagePlan { step, output: None });
            if is_tried {
                break;
            }
        }
        Ok(Pipeline { source, ..pipeline })
    }
}

fn unreject(policy: &mut Policy) {
    if *policy == Policy::Reject {
        *policy = Policy::Skip;
    }
}

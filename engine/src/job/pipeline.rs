//! The way of the rows: the input, the steps that are not captures, and the outputs.

use super::node::Node;
use super::output::{Claim, Flow};
use super::problem::Problem;
use super::reader::{Reader, Stage};
use super::scope::Rows;
use crate::exchange::plan::{Action, Mode, Policy, StepPlan};
use crate::run::plan::{Outline, Pipeline, Source, StagePlan};
use crate::store::input;
use crate::store::{OutputSettings, Target, WriteMode};

impl Reader<'_> {
    /// `steps` are the job's steps that are not captures, with their names.
    pub fn pipeline(&self, outline: &Outline, steps: &[(&Node, &str)]) -> Option<Pipeline> {
        let flow = self.flow(steps);
        let mut claims = Vec::new();
        let mut stages = Vec::new();
        let mut rows = self.input_rows();
        for (index, (step, name)) in steps.iter().enumerate() {
            if index > 0 && !rows.exist() {
                let help = "add `fields` to that `send` to get a receipt for each request, or make this step a `capture`";
                self.error(step.key, "this step would never run: the one before it emits no rows", help);
                rows = Rows::Unknown;
            }
            let plan = self.step(step, name, &rows, outline.limits);
            rows = self.rows_after(step, &rows, plan.as_ref());
            let output = self.get(step, "output", |_, node| {
                let flow = Flow { moves_aside: self.overrides.replay.is_some(), ..flow };
                self.claimed(node, None, &rows, flow, format!("the output of {name}"), &mut claims)
            });
            stages.extend(plan.map(|step| StagePlan { step, output }));
        }
        let is_complete = stages.len() == steps.len();

        let blank = Node::empty_table();
        let node = self.root.get("output");
        if let Some(node) = node.filter(|_| !rows.exist()) {
            self.error(
                node.key,
                "no rows reach this output",
                "a `send` emits rows only with `fields`, and a `capture` none; remove `[output]`",
            );
        } else if self.overrides.output.is_some() && !rows.exist() {
            self.error(
                None,
                "no rows reach `--output`",
                "a `send` emits rows only with `fields`, and a `capture` none; leave it out",
            );
        }
        let output = self.claimed(
            node.unwrap_or(&blank),
            self.overrides.output.as_deref(),
            &rows,
            flow,
            "the output".into(),
            &mut claims,
        );
        let mut outputs = stages.iter().flat_map(|stage| &stage.output).chain(&output);
        let adds = flow.adds_because.is_some()
            || stages.iter().any(|stage| stage.step.mode == Mode::Send)
            || outputs.any(|output| output.write != WriteMode::Replace);
        let rejects = self.rejects(&outline.name, adds, flow);
        let max_rejects = self.root.get("rejects").and_then(|rejects| self.get(rejects, "max", Self::count));
        let may_reject = stages.iter().any(|stage| stage.step.applies(Policy::Reject));
        if let Some(node) = self.root.get("rejects").filter(|_| is_complete && !may_reject) {
            self.report(
                Problem::new(node.key, "no step rejects rows")
                    .help("add `on_error = \"reject\"` to a step")
                    .warning(),
            );
        }
        if let Some(rejects) = rejects.as_ref().filter(|_| may_reject) {
            let span = self.root.get("rejects").map(|node| node.nearest("path").span);
            claims.push(Claim { user: "the rejects".into(), span, target: rejects.target.clone() });
        }

        let mut source =
            Source { input: self.input(stages.first().map(|stage| &stage.step)), replay: self.replay() };
        if self.stage == Stage::Check {
            let merges = output.as_ref().is_some_and(|output| output.write == WriteMode::Merge);
            self.check_claims(
                &self.read_claims(outline, &source, merges).into_iter().chain(claims).collect::<Vec<_>>(),
            );
        }
        let limit = stages
            .last_mut()
            .map(|stage| &mut stage.step.limit)
            .or(source.input.as_mut().map(|input| &mut input.limit));
        if let Some(limit) = limit {
            *limit = limit.iter().copied().chain(self.overrides.limit).min();
        }
        let may_reject = may_reject || source.replay.is_some();
        let pipeline =
            Pipeline { source, stages, output: output?, rejects: rejects?, may_reject, max_rejects };
        if pipeline.source.replay.is_some()
            && pipeline.rejects.write == WriteMode::Replace
            && pipeline.stages.iter().any(|stage| stage.step.limit.is_some())
        {
            let message =
                "this replay replaces the file that it reads, so the rejects behind a limit would be lost";
            self.error(None, message, "remove the limit, or move the file and replay it from there");
        }
        Some(pipeline).filter(|_| is_complete)
    }

    fn flow(&self, steps: &[(&Node, &str)]) -> Flow {
        let follows = steps.iter().any(|(step, _)| self.follows(step));
        let reasons = [
            (self.overrides.replay.is_some(), "is a replay"),
            (steps.iter().any(|(step, _)| !step.entries_of("bookmark").is_empty()), "has a bookmark"),
            (follows, "follows a feed"),
        ];
        Flow {
            follows,
            moves_aside: false,
            adds_because: reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason)),
        }
    }

    /// Reads an output that `rows` reach, and adds its target to `claims`.
    fn claimed(
        &self,
        node: &Node,
        given: Option<&std::path::Path>,
        rows: &Rows,
        flow: Flow,
        user: String,
        claims: &mut Vec<Claim>,
    ) -> Option<OutputSettings> {
        let mut output = self.output(node, given, flow)?;
        let written = ["path", "table"].iter().find_map(|key| node.get(key)).filter(|_| given.is_none());
        if !rows.exist() {
            return Some(output);
        }
        claims.push(Claim { user, span: written.map(|written| written.span), target: output.target.clone() });
        if let Rows::Known(columns) = rows {
            output.columns.clone_from(columns);
            let keys = node.items_of("key").iter().filter_map(|key| Some((self.text(key)?, key.span)));
            let typed = node.entries_of("types").iter().map(|entry| (entry.name.clone(), entry.key));
            for (name, span) in keys.chain(typed).filter(|(name, _)| !columns.contains(name)) {
                self.no_such_column(span, "output", &name, columns);
            }
        }
        Some(output)
    }

    /// What a run reads or keeps, and so must not write rows to. A table that is merged into may be read too.
    fn read_claims(&self, outline: &Outline, source: &Source, merges: bool) -> Vec<Claim> {
        let input = source.input.as_ref().and_then(|input| match &input.settings.source {
            input::Source::File(file) => file.path.clone().map(Target::File),
            input::Source::Query(input::QuerySettings { database, select: input::Select::Table(table) })
                if !merges =>
            {
                Some(Target::Table { database: database.clone(), table: table.clone(), key: Vec::new() })
            }
            _ => None,
        });
        let job = self.sources[0].identity.clone().map(Target::File);
        let targets =
            [("the job", job), ("the input", input), ("the state", outline.state.clone().map(Target::File))];
        targets
            .into_iter()
            .filter_map(|(user, target)| Some(Claim { user: user.into(), span: None, target: target? }))
            .collect()
    }
}

impl StepPlan {
    /// Whether a failed row can get `policy`, by `on_error` or by a rule.
    pub(super) fn applies(&self, policy: Policy) -> bool {
        self.on_error == policy || self.rules.iter().any(|rule| rule.action == Some(Action::Apply(policy)))
    }
}

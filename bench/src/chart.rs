//! Draws a report as an SVG bar chart.

use crate::report::{Metric, Report};

const WIDTH: usize = 760;
const LEFT: usize = 120;
const TOP: usize = 64;
const ROW: usize = 40;
const LONGEST_BAR: f64 = 470.0;
const FLUMEN: &str = "#0969da";
const BASELINE: &str = "#afb8c1";

/// A pair of bars for each workload: flumen's time, to the scale of its baseline's.
pub fn draw(report: &Report) -> String {
    let races: Vec<_> = report.races.iter().filter_map(|race| Some((race, race.pair()?))).collect();
    let height = TOP + races.len() * ROW + 8;
    let subtitle = escape(&format!("{}; {}", report.machine, report.data));
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" fill="#1f2328">
<rect width="100%" height="100%" fill="#fff"/>
<text x="16" y="26" font-size="15" font-weight="bold">CPU time on one core: shorter is better</text>
<text x="16" y="45" fill="#59636e">{subtitle}</text>
"##
    );
    for (index, (race, [flumen, baseline])) in races.into_iter().enumerate() {
        let top = TOP + index * ROW;
        let [ours, theirs] = [flumen, baseline].map(|entrant| entrant.seconds(race.goal.metric));
        let unit = if race.goal.metric == Metric::Wall { "s wall" } else { "s" };
        let label = escape(&race.workload);
        svg += &format!("<text x=\"{}\" y=\"{}\" text-anchor=\"end\">{label}</text>\n", LEFT - 10, top + 19);
        let ratio = format!(r#"<tspan font-weight="bold">{:.1}×</tspan>"#, race.ratio(flumen, baseline));
        let longest = ours.max(theirs);
        svg += &bar(top, ours / longest, FLUMEN, &format!("flumen {ours:.2} {unit}, {ratio}"));
        svg += &bar(
            top + 15,
            theirs / longest,
            BASELINE,
            &format!("{} {theirs:.2} {unit}", escape(&baseline.name)),
        );
    }
    svg + "</svg>\n"
}

fn bar(top: usize, share: f64, colour: &str, label: &str) -> String {
    let width = (share * LONGEST_BAR).ceil() as usize;
    let (x, y) = (LEFT + width + 6, top + 11);
    format!(
        "<rect x=\"{LEFT}\" y=\"{top}\" width=\"{width}\" height=\"14\" fill=\"{colour}\"/>\
         <text x=\"{x}\" y=\"{y}\">{label}</text>\n"
    )
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

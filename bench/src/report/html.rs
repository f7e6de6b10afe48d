//! The report as one page that loads nothing else.

use super::{Plot, Table};

const STYLE: &str = include_str!("report.css");

pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// The plots follow the table named "Latency".
pub fn page(title: &str, warnings: &[String], tables: &[Table], plots: &[Plot]) -> String {
    let title = escape(title);
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{title}</title>\n<style>\n{STYLE}</style>\n<main>\n<h1>{title}</h1>\n"
    );
    page.extend(warnings.iter().map(|warning| format!("<p class=\"warning\">{}</p>\n", escape(warning))));
    for table in tables {
        page += &section(table);
        if table.title == "Latency" {
            page += &figures(plots);
        }
    }
    page + "</main>\n</html>\n"
}

fn section(table: &Table) -> String {
    let cell = |tag: &str, column: usize, text: &str| {
        let align = if column < table.text_columns { "text" } else { "figure" };
        let text = match text {
            "met" | "missed" => format!("<span class=\"{text}\">{text}</span>"),
            _ => escape(text),
        };
        format!("<{tag} class=\"{align}\">{text}</{tag}>")
    };
    let mut html = format!("<h2>{}</h2>\n", escape(&table.title));
    if !table.note.is_empty() {
        html += &format!("<p class=\"note\">{}</p>\n", escape(&table.note));
    }
    html += "<div class=\"card\"><table>\n<tr>";
    html.extend(table.columns.iter().enumerate().map(|(column, name)| cell("th", column, name)));
    for row in &table.rows {
        html += "</tr>\n<tr>";
        html.extend(row.iter().enumerate().map(|(column, text)| cell("td", column, text)));
    }
    html + "</tr>\n</table></div>\n"
}

fn figures(plots: &[Plot]) -> String {
    let figures = plots.iter().map(|plot| format!("<figure class=\"card\">{}</figure>\n", plot.to_svg()));
    format!("<div class=\"plots\">\n{}</div>\n", String::from_iter(figures))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::latency::Latency;
    use crate::report::plot::Curve;

    #[test]
    fn no_text_becomes_markup_and_nothing_is_loaded_from_outside() {
        let text = "<x-bad a=\"b\">&";
        let mut latency = Latency::new();
        latency.record(0);
        let table = |title: &str| Table {
            title: title.into(),
            note: text.into(),
            columns: vec![text],
            text_columns: 1,
            rows: vec![vec![text.into()]],
        };
        let plot = Plot {
            name: text.into(),
            title: text.into(),
            curves: vec![Curve { broker: text, colour: 99, latency: &latency }],
        };
        let page = page(text, &[text.into()], &[table(text), table("Latency")], &[plot]);
        assert!(page.contains("<svg") && page.contains("&lt;x-bad a=&quot;b&quot;&gt;&amp;"));
        let page = page.replace(r#"xmlns="http://www.w3.org/2000/svg""#, "");
        for banned in ["<x-bad", "NaN", "http", "src=", "href=", "url(", "@import"] {
            assert!(!page.contains(banned), "{banned}");
        }
    }
}

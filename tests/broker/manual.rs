//! The manual's links, and the names of its pages in sources, samples and messages.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Every text file at or under `path`, with its text.
fn texts(path: &Path) -> Vec<(PathBuf, String)> {
    if ["target", "node_modules"].iter().any(|built| path.ends_with(built)) {
        return Vec::new();
    }
    match fs::read_dir(path) {
        Ok(folder) => folder.flat_map(|entry| texts(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(fs::read_to_string(path).map(|text| (path.to_owned(), text))),
    }
}

fn project() -> Vec<(PathBuf, String)> {
    let parts = ["README.md", "docs", "conf", "src", "shards", "bench", "tests"];
    parts.iter().flat_map(|part| texts(&Path::new(ROOT).join(part))).collect()
}

fn is_page(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "md")
}

/// The lines outside code blocks.
fn prose(page: &str) -> impl Iterator<Item = &str> {
    page.split("```").step_by(2).flat_map(str::lines)
}

/// A heading's anchor, as GitHub spells it.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase();
    words.replace(|it: char| !it.is_alphanumeric() && !" -_".contains(it), "").replace(' ', "-")
}

/// The files that a page links to, each with an anchor that may be empty.
fn links<'a>(path: &Path, page: &'a str) -> Vec<(PathBuf, &'a str)> {
    let targets = prose(page).flat_map(|line| line.split("](").skip(1));
    let targets = targets.filter_map(|rest| Some(rest.split_once(')')?.0)).filter(|it| !it.contains("://"));
    let resolve = |target: &'a str| match target.split_once('#').unwrap_or((target, "")) {
        ("", anchor) => (path.to_owned(), anchor),
        (file, anchor) => (path.with_file_name(file), anchor),
    };
    targets.map(resolve).collect()
}

/// The same for the pages that any other file names, in the checkout or where the package puts them.
fn mentions(text: &str) -> Vec<(PathBuf, &str)> {
    let rests = ["docs/", "doc/rmq-shard/"].into_iter().flat_map(|folder| text.split(folder).skip(1));
    let names =
        rests.filter_map(|it| it.split(|it: char| !it.is_alphanumeric() && !".-#".contains(it)).next());
    let pages = names.filter_map(|name| name.split_once(".md"));
    pages
        .map(|(page, rest)| (Path::new(ROOT).join(format!("docs/{page}.md")), rest.trim_matches(['#', '.'])))
        .collect()
}

fn resolves(file: &Path, wanted: &str) -> bool {
    let has_heading = |page: String| prose(&page).any(|line| line.starts_with('#') && anchor(line) == wanted);
    if wanted.is_empty() { file.exists() } else { fs::read_to_string(file).is_ok_and(has_heading) }
}

#[test]
fn every_link_and_every_mention_of_a_page_resolves() {
    let (mut broken, mut link_count, mut mention_count) = (Vec::new(), 0, 0);
    for (path, text) in project() {
        let targets = if is_page(&path) { links(&path, &text) } else { mentions(&text) };
        *if is_page(&path) { &mut link_count } else { &mut mention_count } += targets.len();
        for (file, anchor) in targets.iter().filter(|(file, anchor)| !resolves(file, anchor)) {
            broken.push(format!("{} names {}#{anchor}", path.display(), file.display()));
        }
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
    assert!(link_count > 100 && mention_count > 20, "only {link_count} links and {mention_count} mentions");
}

#[test]
fn every_file_of_the_manual_is_linked_from_another() {
    let mut unlinked = BTreeSet::from_iter(
        fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|entry| entry.unwrap().path()),
    );
    for (path, page) in project().iter().filter(|(path, _)| is_page(path)) {
        for (file, _) in links(path, page).iter().filter(|(file, _)| file != path) {
            unlinked.remove(file);
        }
    }
    assert!(unlinked.is_empty(), "list these in docs/README.md: {unlinked:?}");
}

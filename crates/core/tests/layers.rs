//! Imports point one way: the parts of a module form no cycle, in any crate, and the core's layers keep their order.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, UseTree, Visibility};

/// As in ARCHITECTURE.md. A module may use only those in the rows before its own, and the others in that.
const LAYERS: [&[&str]; 9] = [
    &["api"],
    &["engine"],
    &["config", "naming", "spec", "guest"],
    &["model"],
    &["proof", "translate"],
    &["pod", "supply", "node", "admission", "keeper", "kubelet", "limiter", "network"],
    &["backend"],
    &["agent"],
    &["ops"],
];

type Name = Vec<String>;

#[derive(Default)]
struct Module {
    items: BTreeSet<String>,
    /// By the name that each gives. That of a glob is `*`.
    imports: Vec<(String, Name)>,
    /// Those of them that it passes on.
    exports: Vec<(String, Name)>,
    /// The paths in its code that start with `crate` or `super`.
    paths: Vec<Name>,
}

/// Without its tests.
#[derive(Default)]
struct Crate(BTreeMap<Name, Module>);

impl Crate {
    fn read(source: &impl Fn(&Name) -> String) -> Self {
        let mut all = Self::default();
        all.add(Name::new(), source);
        all
    }

    fn add(&mut self, name: Name, source: &impl Fn(&Name) -> String) {
        let mut module = Module::default();
        for item in syn::parse_file(&source(&name)).unwrap().items {
            let ident = match &item {
                Item::Mod(inner) if inner.attrs.iter().any(|it| it.path().is_ident("cfg")) => continue,
                Item::Mod(inner) if inner.content.is_none() => {
                    self.add([name.clone(), vec![inner.ident.to_string()]].concat(), source);
                    Some(&inner.ident)
                }
                Item::Use(import) => {
                    flatten(&import.tree, Name::new(), &mut module.imports);
                    if !matches!(import.vis, Visibility::Inherited) {
                        flatten(&import.tree, Name::new(), &mut module.exports);
                    }
                    continue;
                }
                Item::Const(it) => Some(&it.ident),
                Item::Enum(it) => Some(&it.ident),
                Item::Fn(it) => Some(&it.sig.ident),
                Item::Macro(it) => it.ident.as_ref(),
                Item::Struct(it) => Some(&it.ident),
                Item::Trait(it) => Some(&it.ident),
                Item::Type(it) => Some(&it.ident),
                _ => None,
            };
            module.items.extend(ident.map(ToString::to_string));
            scan(item.to_token_stream(), &mut module.paths);
        }
        self.0.insert(name, module);
    }

    /// The module that defines what `path` names in module `at`, through any re-export. Nothing if it is another
    /// crate's. Only from `within` a module are its plain imports to be seen.
    fn owner(&self, at: &[String], path: &[String], within: bool) -> Option<Name> {
        let Some((first, rest)) = path.split_first() else { return Some(at.to_vec()) };
        let (module, child) = (self.0.get(at)?, [at, std::slice::from_ref(first)].concat());
        let visible = if within { &module.imports } else { &module.exports };
        match &**first {
            "crate" => self.owner(&[], rest, true),
            "super" => self.owner(at.split_last()?.1, rest, true),
            "self" | "*" => self.owner(at, rest, within),
            _ if self.0.contains_key(&child) => self.owner(&child, rest, false),
            _ if module.items.contains(first) => Some(at.to_vec()),
            _ => visible.iter().filter(|(_, to)| to[0] != *first).find_map(|(name, to)| match &**name {
                "*" => self.owner(&[at, &to[..to.len() - 1]].concat(), path, false),
                _ => (name == first).then(|| self.owner(at, &[to, rest].concat(), true))?,
            }),
        }
    }

    /// Pairs of parts of one module, of which the first uses the second. A part may use its module's own items.
    fn uses(&self) -> BTreeSet<(Name, Name)> {
        let each = self.0.iter().flat_map(|(from, module)| {
            let paths = module.imports.iter().map(|(_, path)| path).chain(&module.paths);
            paths.filter_map(move |path| {
                let to = self.owner(from, path, true)?;
                let depth = from.iter().zip(&to).position(|(one, other)| one != other)?;
                Some((from[..=depth].to_vec(), to[..=depth].to_vec()))
            })
        });
        each.collect()
    }

    /// The uses that lie on a cycle, or between two.
    fn cycles(&self) -> Vec<String> {
        let mut uses = self.uses();
        loop {
            let (users, used): (BTreeSet<Name>, BTreeSet<Name>) = uses.iter().cloned().unzip();
            if uses.extract_if(.., |(from, to)| !used.contains(from) || !users.contains(to)).count() == 0 {
                return uses
                    .iter()
                    .map(|(from, to)| format!("{} -> {}", from.join("::"), to.join("::")))
                    .collect();
            }
        }
    }
}

fn flatten(tree: &UseTree, front: Name, imports: &mut Vec<(String, Name)>) {
    let with = |last: &dyn ToString| [front.clone(), vec![last.to_string()]].concat();
    match tree {
        UseTree::Path(path) => flatten(&path.tree, with(&path.ident), imports),
        UseTree::Group(group) => group.items.iter().for_each(|tree| flatten(tree, front.clone(), imports)),
        UseTree::Name(name) => imports.push((name.ident.to_string(), with(&name.ident))),
        UseTree::Rename(name) => imports.push((name.rename.to_string(), with(&name.ident))),
        UseTree::Glob(_) => imports.push(("*".into(), with(&"*"))),
    }
}

/// By tokens, so that it sees into macros.
fn scan(tokens: TokenStream, paths: &mut Vec<Name>) {
    let (mut is_open, mut colons) = (false, 0);
    for token in tokens {
        match &token {
            TokenTree::Group(group) => scan(group.stream(), paths),
            TokenTree::Ident(word) if is_open && colons == 2 => {
                paths.last_mut().unwrap().push(word.to_string())
            }
            TokenTree::Ident(word) => {
                is_open = word == "crate" || word == "super";
                paths.extend(is_open.then(|| vec![word.to_string()]));
            }
            _ => {}
        }
        colons =
            if matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':') { colons + 1 } else { 0 };
    }
}

fn read(folder: &Path) -> Crate {
    Crate::read(&|name| {
        let stem = name.iter().fold(folder.join("src"), |path, part| path.join(part));
        let files = ["lib.rs", "main.rs", "mod.rs"].map(|file| stem.join(file));
        files
            .iter()
            .chain([&stem.with_extension("rs")])
            .find_map(|file| std::fs::read_to_string(file).ok())
            .unwrap()
    })
}

#[test]
fn no_crate_has_a_module_cycle() {
    let crates = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).unwrap();
    let cycles = crates.map(|it| it.unwrap().path()).map(|folder| (read(&folder).cycles(), folder));
    let cycles: Vec<_> = cycles.filter(|(uses, _)| !uses.is_empty()).collect();
    assert!(cycles.is_empty(), "{cycles:#?}");
}

#[test]
fn no_layer_of_the_core_uses_a_later_one() {
    let row =
        |name: &Name| LAYERS.iter().position(|row| row.contains(&&*name[0])).expect("it is in no layer");
    let uses = read(Path::new(env!("CARGO_MANIFEST_DIR"))).uses();
    let upward: Vec<_> = uses.iter().filter(|(from, to)| row(from) < row(to)).collect();
    assert!(uses.len() > 100 && upward.is_empty(), "{upward:?}");
}

#[test]
fn a_cycle_is_found_behind_a_re_export_or_in_a_macro() {
    for (back, expected) in [("use super::A;", 2), ("fn f() { m!(crate::a::A); }", 2), ("use super::Own;", 0)]
    {
        let source = |name: &Name| match name.first().map(String::as_str) {
            None => "mod a; mod b; pub use a::*; struct Own;".into(),
            Some("a") => "use crate::b::{self}; pub struct A;".into(),
            _ => back.into(),
        };
        assert_eq!(Crate::read(&source).cycles().len(), expected, "{back}");
    }
}

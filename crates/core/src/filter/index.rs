//! Finds the few rules that could match a path, in one pass over the path.
//!
//! Nearly every pattern holds literal text that a path must contain to match it. One search for all
//! those texts at once gives the candidates, and their own patterns then decide. So the index
//! changes the cost of a filter and never its meaning.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use aho_corasick::AhoCorasick;

use super::pattern::Pattern;

/// Rules go by their position in the filter.
#[derive(Clone, Debug)]
pub(super) struct Index {
    literals: Option<AhoCorasick>,
    /// For each of those literals, the rules that it stands for, in order.
    rules: Vec<Vec<usize>>,
    /// The rules that have to be tried on every path, in order.
    unindexed: Vec<usize>,
}

impl Index {
    /// A rule without a pattern is tried on every path.
    pub fn new<'a>(patterns: impl Iterator<Item = Option<&'a Pattern>>) -> Self {
        let literals: Vec<_> =
            patterns.map(|it| it.map_or(Vec::new(), Pattern::literals)).collect();
        let mut uses = HashMap::<&[u8], usize>::new();
        literals.iter().flatten().for_each(|text| *uses.entry(text).or_default() += 1);
        let (mut by_literal, mut unindexed) = (BTreeMap::<&[u8], Vec<usize>>::new(), Vec::new());
        for (rule, own) in literals.iter().enumerate() {
            // Text that many rules share would make them all candidates together.
            match own.iter().min_by_key(|text| (uses[&text[..]], Reverse(text.len()))) {
                Some(text) => by_literal.entry(text).or_default().push(rule),
                None => unindexed.push(rule),
            }
        }
        let searcher = AhoCorasick::new(by_literal.keys()).ok();
        if searcher.is_none() {
            // Gigabytes of rules outgrow the automaton.
            unindexed = (0..literals.len()).collect();
        }
        Self { literals: searcher, rules: by_literal.into_values().collect(), unindexed }
    }

    /// The first rule that `matches`, which is asked only about rules that could match `path`.
    pub fn first(&self, path: &[u8], mut matches: impl FnMut(usize) -> bool) -> Option<usize> {
        let hits = self.literals.iter().flat_map(|literals| literals.find_overlapping_iter(path));
        let mut found: Vec<usize> = hits.map(|hit| hit.pattern().as_usize()).collect();
        found.sort_unstable();
        found.dedup();
        let mut first = None;
        for rules in found.iter().map(|&literal| &self.rules[literal]).chain([&self.unindexed]) {
            let mut earlier = rules.iter().take_while(|&&rule| first.is_none_or(|it| rule < it));
            first = earlier.find(|&&rule| matches(rule)).copied().or(first);
        }
        first
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn text(pieces: &'static [&'static str]) -> impl Strategy<Value = String> {
        vec(select(pieces), 1..6).prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 1000,
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_first_rule_is_the_one_that_trying_all_in_turn_finds(
            rules in vec(text(&["a", "b", "ab", "/", "/", "*", "**", "***", "?", "[ab]", "\\a"]), 0..12),
            paths in vec(text(&["a", "b", "ab", "/a", "/b", "\\"]), 20),
            is_directory: bool,
        ) {
            let parse = |rule: &String| Pattern::parse(rule.as_bytes()).unwrap();
            let patterns: Vec<_> = rules.iter().map(parse).collect();
            let index = Index::new(patterns.iter().map(Some));
            for path in paths.iter().map(|path| path.trim_start_matches('/').as_bytes()) {
                let matches = |rule: usize| patterns[rule].matches(path, is_directory);
                let in_turn = (0..patterns.len()).find(|&rule| matches(rule));
                prop_assert_eq!(index.first(path, matches), in_turn);
            }
        }
    }

    #[test]
    fn rules_whose_text_a_path_lacks_are_never_tried() {
        for shape in ["/project#/scratch/*", "*/measurement-*-run#.*"] {
            let rule = |n: usize| Pattern::parse(shape.replace('#', &n.to_string()).as_bytes());
            let patterns: Vec<_> = (0..500).map(|n| rule(n).unwrap()).collect();
            let mut tried = Vec::new();
            Index::new(patterns.iter().map(Some)).first(
                b"project7/scratch/measurement-1-run7.csv",
                |rule| {
                    tried.push(rule);
                    false
                },
            );
            assert_eq!(tried, [7]);
        }
    }
}

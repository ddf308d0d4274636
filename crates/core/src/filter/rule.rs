//! One rule in the syntax of rsync's `--filter`: a word or a sign, modifiers, and a pattern or the
//! name of a file.

use std::ffi::CString;

use super::pattern::Pattern;

pub(super) type Parsed<T> = Result<T, &'static str>;

/// The modifiers of a rule, which a file of rules passes on to those in it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Modifiers {
    /// `s` and `r`. A rule with neither is for both sides, unless excluded entries are deleted.
    pub sending: bool,
    pub receiving: bool,
    /// `p`: it protects nothing in a directory that is being deleted.
    pub perishable: bool,
    /// `!`: it takes effect where the pattern does not match.
    pub negated: bool,
    /// `/`: it is matched against the absolute path.
    pub absolute: bool,
    /// `x`: it is matched against the names of extended attributes.
    pub xattr: bool,
}

/// A rule that includes or excludes.
#[derive(Clone, Debug)]
pub(super) struct Match {
    pub pattern: Pattern,
    pub includes: bool,
    pub modifiers: Modifiers,
}

/// A rule that names a file of further rules.
#[derive(Clone, Debug)]
pub(super) struct Merge {
    pub file: CString,
    pub modifiers: Modifiers,
    /// `+` or `-`: its lines are bare patterns, which include or exclude.
    pub includes: Option<bool>,
    /// Unless `n`: a directory's rules also hold below it.
    pub is_inherited: bool,
    /// `e`: the file itself is excluded.
    pub excludes_itself: bool,
}

pub(super) enum Rule {
    Match(Match),
    /// The file is read once.
    Merge(Merge),
    /// The file is looked for in each directory.
    DirMerge(Merge),
    Clear,
}

const WORDS: [(&str, u8); 9] = [
    ("exclude", b'-'),
    ("include", b'+'),
    ("merge", b'.'),
    ("dir-merge", b':'),
    ("hide", b'H'),
    ("show", b'S'),
    ("protect", b'P'),
    ("risk", b'R'),
    ("clear", b'!'),
];

impl Merge {
    /// The last component of the file's path.
    pub fn name(&self) -> &[u8] {
        self.file.as_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    /// Whether the file is also looked for above the tree, from the directory in its path on.
    pub fn looks_above(&self) -> bool {
        self.file.as_bytes().contains(&b'/')
    }

    /// Reads one line of the file.
    pub fn parse_line(&self, line: &[u8]) -> Parsed<Rule> {
        // A stray space would keep a rule from matching, and so let a sync delete what it names.
        if matches!(line, [.., b' ' | b'\t']) {
            return Err(
                "it ends in white space; remove that, or put it in brackets if it is meant",
            );
        }
        match self.includes {
            Some(includes) => Rule::matching(line, includes, self.modifiers),
            None => Rule::parse(line, self.modifiers),
        }
    }
}

impl Rule {
    pub fn matching(pattern: &[u8], includes: bool, modifiers: Modifiers) -> Parsed<Self> {
        Ok(Self::Match(Match { pattern: Pattern::parse(pattern)?, includes, modifiers }))
    }

    pub fn parse(text: &[u8], mut modifiers: Modifiers) -> Parsed<Self> {
        let mut halves = text.splitn(2, |byte| b" _".contains(byte));
        let (head, argument) = (halves.next().unwrap_or_default(), halves.next());
        let word = head.split(|&byte| byte == b',').next().unwrap_or_default();
        let (sign, letters) = match (WORDS.iter().find(|it| it.0.as_bytes() == word), head) {
            (Some((word, sign)), _) => (*sign, &head[word.len()..]),
            (None, [sign, letters @ ..]) if WORDS.iter().any(|it| it.1 == *sign) => {
                (*sign, letters)
            }
            _ => return Err("a rule starts with one of - + . : H S P R ! and then a space"),
        };
        if sign == b'!' {
            let is_bare = letters.is_empty() && argument.is_none();
            return is_bare.then_some(Self::Clear).ok_or("nothing may follow '!'");
        }
        let is_merge = b".:".contains(&sign);
        let (mut includes, mut is_inherited, mut excludes_itself) = (None, true, false);
        for letter in letters.strip_prefix(b",").unwrap_or(letters) {
            match letter {
                b's' => modifiers.sending = true,
                b'r' => modifiers.receiving = true,
                b'p' => modifiers.perishable = true,
                b'/' => modifiers.absolute = true,
                b'x' => modifiers.xattr = true,
                b'!' if !is_merge => modifiers.negated = true,
                b'+' | b'-' if is_merge => includes = Some(*letter == b'+'),
                b'n' if is_merge => is_inherited = false,
                b'e' if is_merge => excludes_itself = true,
                b'C' | b'w' => return Err("the modifiers C and w are not supported"),
                _ => return Err("it has an unknown modifier, or no space before its pattern"),
            }
        }
        let argument = argument.filter(|it| !it.is_empty()).ok_or("nothing follows its prefix")?;
        modifiers.sending |= b"HS".contains(&sign);
        modifiers.receiving |= b"PR".contains(&sign);
        if !is_merge {
            return Self::matching(argument, b"+SR".contains(&sign), modifiers);
        }
        let file = CString::new(argument).map_err(|_| "it holds a NUL byte")?;
        let merge = Merge { file, modifiers, includes, is_inherited, excludes_itself };
        Ok(if sign == b'.' { Self::Merge(merge) } else { Self::DirMerge(merge) })
    }
}

//! One pattern in rsync's syntax.
//!
//! Glob libraries differ from rsync where it matters: `**` crosses slashes wherever it stands, a
//! backslash is literal unless the pattern has a wildcard, and braces mean nothing. Matching
//! follows all possibilities at once, so no pattern takes more than its length times the path's.

/// No path that a pattern could be meant for is longer.
const LONGEST: usize = 4096;

#[derive(Clone, Debug)]
enum Token {
    Byte(u8),
    /// `?` or a class. Neither matches a slash.
    OneOf(Box<[bool; 256]>),
    Star,
    DoubleStar,
}

#[derive(Clone, Debug)]
pub(super) struct Pattern {
    tokens: Vec<Token>,
    /// Whether it must match from the top of the tree, and not just from some slash.
    anchored: bool,
    /// Whether only the last component of a path can match.
    name_only: bool,
    directories_only: bool,
    /// Whether it starts with `**`, which also matches nothing before a slash.
    leading_slash: bool,
    /// Whether it ends with `***`, which also matches the directory before it.
    trailing_slash: bool,
}

type Parsed<T> = Result<T, &'static str>;

impl Pattern {
    pub fn parse(text: &[u8]) -> Parsed<Self> {
        if text.is_empty() {
            return Err("it is empty");
        } else if text.len() > LONGEST {
            return Err("it is longer than 4096 bytes");
        } else if text.contains(&0) {
            return Err("it holds a NUL byte");
        }
        let bare = text.strip_suffix(b"/").filter(|bare| !bare.is_empty());
        let (directories_only, text) = (bare.is_some(), bare.unwrap_or(text));
        let body = text.strip_prefix(b"/").unwrap_or(text);
        let tokens = match body.iter().any(|byte| b"*?[".contains(byte)) {
            true => tokenize(body)?,
            false => body.iter().copied().map(Token::Byte).collect(),
        };
        let crosses_slashes = tokens.iter().any(|token| matches!(token, Token::DoubleStar));
        Ok(Self {
            tokens,
            anchored: text.starts_with(b"/"),
            name_only: !text.contains(&b'/') && !crosses_slashes,
            directories_only,
            leading_slash: text.starts_with(b"**"),
            trailing_slash: text.ends_with(b"***"),
        })
    }

    pub fn is_anchored(&self) -> bool {
        self.anchored
    }

    /// Pieces of text that every path that matches contains.
    ///
    /// They hold no slash at either end, because matching may add one before or after the path.
    pub fn literals(&self) -> Vec<Vec<u8>> {
        let byte = |token: &Token| match token {
            Token::Byte(byte) => Some(*byte),
            _ => None,
        };
        let runs = self.tokens.split(|token| byte(token).is_none());
        runs.filter_map(|run| {
            let is_no_slash = |token: &Token| byte(token) != Some(b'/');
            let (first, last) =
                (run.iter().position(is_no_slash)?, run.iter().rposition(is_no_slash)?);
            Some(run[first..=last].iter().filter_map(byte).collect())
        })
        .collect()
    }

    pub fn matches(&self, path: &[u8], is_directory: bool) -> bool {
        if self.directories_only && !is_directory {
            return false;
        }
        let slash = |wanted: bool| if wanted { &b"/"[..] } else { &[] };
        let (before, after) =
            (slash(self.leading_slash), slash(self.trailing_slash && is_directory));
        let path = match self.name_only {
            true => path.rsplit(|&byte| byte == b'/').next().unwrap_or(path),
            false => path,
        };
        // Most rules end in literal text, which rules out most paths at once.
        let literal_end = self.tokens.iter().rev().map_while(|token| match token {
            Token::Byte(byte) => Some(byte),
            _ => None,
        });
        literal_end.zip(path.iter().rev()).all(|(wanted, byte)| wanted == byte)
            && self.matches_text(before.iter().chain(path).chain(after).copied())
    }

    fn matches_text(&self, text: impl Iterator<Item = u8>) -> bool {
        // Whether the text so far can have been matched by the first so many tokens.
        let mut reached = vec![false; self.tokens.len() + 1];
        reached[0] = true;
        self.skip_stars(&mut reached);
        for byte in text {
            reached[self.tokens.len()] = false;
            for (index, token) in self.tokens.iter().enumerate().rev() {
                let (stays, advances) = match token {
                    Token::Byte(wanted) => (false, *wanted == byte),
                    Token::OneOf(set) => (false, byte != b'/' && set[usize::from(byte)]),
                    Token::Star => (byte != b'/', false),
                    Token::DoubleStar => (true, false),
                };
                reached[index + 1] |= reached[index] && advances;
                reached[index] &= stays;
            }
            reached[0] |= byte == b'/' && !self.anchored;
            self.skip_stars(&mut reached);
        }
        reached[self.tokens.len()]
    }

    fn skip_stars(&self, reached: &mut [bool]) {
        for (index, token) in self.tokens.iter().enumerate() {
            reached[index + 1] |=
                reached[index] && matches!(token, Token::Star | Token::DoubleStar);
        }
    }
}

fn tokenize(mut text: &[u8]) -> Parsed<Vec<Token>> {
    let mut tokens = Vec::new();
    while let Some(&byte) = text.split_off_first() {
        let token = match byte {
            b'\\' => Token::Byte(*text.split_off_first().ok_or("it ends in a backslash")?),
            b'?' => Token::OneOf(Box::new([true; 256])),
            b'[' => Token::OneOf(class(&mut text)?),
            b'*' if text.starts_with(b"*") => {
                text = &text[text.iter().take_while(|&&byte| byte == b'*').count()..];
                Token::DoubleStar
            }
            b'*' => Token::Star,
            _ => Token::Byte(byte),
        };
        tokens.push(token);
    }
    Ok(tokens)
}

/// Reads a class up to and including its `]`.
fn class(text: &mut &[u8]) -> Parsed<Box<[bool; 256]>> {
    const UNCLOSED: &str = "a '[' is never closed; write \\[ for the character";
    let member = |text: &mut &[u8]| match text.split_off_first() {
        Some(b'\\') => text.split_off_first().copied().ok_or(UNCLOSED),
        byte => byte.copied().ok_or(UNCLOSED),
    };
    let negated = matches!(text.first(), Some(b'!' | b'^'));
    *text = &text[usize::from(negated)..];
    let mut set = Box::new([negated; 256]);
    loop {
        let mut add = |byte: u8| set[usize::from(byte)] = !negated;
        if let Some(rest) = text.strip_prefix(b"[:")
            && let Some(end) = rest.iter().position(|&byte| byte == b']')
            && let Some(name) = rest[..end].strip_suffix(b":")
        {
            (0..=u8::MAX).filter(named_class(name)?).for_each(add);
            *text = &rest[end + 1..];
        } else {
            let first = member(text)?;
            add(first);
            if matches!(text, [b'-', next, ..] if *next != b']') {
                *text = &text[1..];
                (first..=member(text)?).for_each(add);
            }
        }
        if let Some(rest) = text.strip_prefix(b"]") {
            *text = rest;
            return Ok(set);
        }
    }
}

fn named_class(name: &[u8]) -> Parsed<fn(&u8) -> bool> {
    Ok(match name {
        b"alnum" => u8::is_ascii_alphanumeric,
        b"alpha" => u8::is_ascii_alphabetic,
        b"blank" => |byte| b" \t".contains(byte),
        b"cntrl" => u8::is_ascii_control,
        b"digit" => u8::is_ascii_digit,
        b"graph" => u8::is_ascii_graphic,
        b"lower" => u8::is_ascii_lowercase,
        b"print" => |byte| (b' '..=b'~').contains(byte),
        b"punct" => u8::is_ascii_punctuation,
        b"space" => |byte| b" \t\n\x0b\x0c\r".contains(byte),
        b"upper" => u8::is_ascii_uppercase,
        b"xdigit" => u8::is_ascii_hexdigit,
        _ => return Err("it names a class of characters that does not exist"),
    })
}

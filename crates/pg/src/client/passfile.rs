//! The password file, `.pgpass`.

/// The password on the first line that matches a host, a port, a database and a user.
pub(super) fn find_password(text: &str, wanted: [&str; 4]) -> Option<String> {
    text.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let mut rest = line;
        for wanted in wanted {
            rest = match rest.strip_prefix("*:") {
                Some(rest) => rest,
                None => Some(field(rest)).filter(|(value, _)| value == wanted)?.1?,
            };
        }
        Some(field(rest).0)
    })
}

/// The text up to the first colon that is not escaped, and what follows that colon.
fn field(text: &str) -> (String, Option<&str>) {
    let mut value = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => return (value, Some(characters.as_str())),
            '\\' => value.push(characters.next().unwrap_or('\\')),
            other => value.push(other),
        }
    }
    (value, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_matching_line_gives_the_password() {
        let text = "#*:*:*:*:no\r\n\r\nh:1:d\r\n\\:\\:1:*:*:ann:a\\:b\\\\\r\n*:5432:*:*:any\r\n";
        let find = |host, port, user| find_password(text, [host, port, "d", user]);
        assert_eq!(find("::1", "5432", "ann").as_deref(), Some("a:b\\"));
        assert_eq!(find("::1", "5432", "bob").as_deref(), Some("any"));
        assert_eq!(find("h", "1", "ann"), None);
    }
}

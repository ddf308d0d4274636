//! One connection: logging in, simple queries, cancelling and leaving.

use std::time::{Duration, Instant};

use bytes::BytesMut;
use fallible_iterator::FallibleIterator;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::backend::{DataRowBody, ErrorResponseBody, Message};
use postgres_protocol::message::frontend;

use super::parameters::{Address, Connection};
use super::stream::{Stream, WaitLimit, connection_error};
use super::tls::{self, Mode};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::task::Task;

/// How long a server gets to end a command that was cancelled, or a session.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
/// No answer to our queries comes near this size; other protocols' greetings read as more.
const LARGEST_MESSAGE: usize = 16 << 20;
/// The code with which a server turns a role away before it asks for a password.
pub const NOT_ADMITTED: &str = "28000";
pub(crate) const UNKNOWN_DATABASE: &str = "3D000";
const WRONG_PASSWORD: &str = "28P01";
/// Whatever would cut a long command or an idle backup short, where the server has the setting.
const NO_TIMEOUTS: &str = "SELECT pg_catalog.set_config(name, '0', false) \
    FROM pg_catalog.pg_settings WHERE name IN ('statement_timeout', 'lock_timeout', \
    'idle_session_timeout', 'idle_in_transaction_session_timeout', 'transaction_timeout')";

/// Columns as text, with null as empty.
pub(crate) type Row<const N: usize> = [String; N];

pub(crate) struct Session<'a> {
    stream: Stream,
    received: BytesMut,
    wait_limit: WaitLimit<'a>,
    address: Address,
    /// The process and the secret that a request to cancel names.
    key: (i32, i32),
    pub database: String,
}

impl<'a> Session<'a> {
    /// Connects to the database that is named, or else to `postgres` or `template1`.
    pub fn open(connection: &Connection, task: &'a Task<'a>) -> Result<Self> {
        connection.check()?;
        let open = |database| Self::open_database(connection, database, task);
        match connection.get("dbname") {
            Some(database) => open(database),
            None => open("postgres").or_else(|error| match error.sqlstate() {
                Some(UNKNOWN_DATABASE) => open("template1"),
                _ => Err(error),
            }),
        }
    }

    fn open_database(connection: &Connection, database: &str, task: &'a Task<'a>) -> Result<Self> {
        let mode = Mode::of(connection)?;
        let timeout = match connection.get("connect_timeout").map_or(Ok(0), str::parse::<i32>) {
            Ok(seconds) => u64::try_from(seconds).ok().filter(|seconds| *seconds > 0),
            Err(_) => bail!(Invalid, "connect_timeout must be a whole number of seconds"),
        };
        let mut failures = Vec::new();
        for address in connection.addresses()? {
            let deadline = timeout.map(|seconds| Instant::now() + Duration::from_secs(seconds));
            let wait_limit = WaitLimit { task, deadline };
            let attempts = if address.socket().is_some() { &[false] } else { mode.attempts() };
            let mut failure = None;
            for &encrypted in attempts {
                match Self::attempt(connection, &address, database, encrypted, wait_limit) {
                    Ok(Some(session)) => return Ok(session),
                    Ok(None) => {}
                    Err(error) => {
                        // Only pg_hba.conf or TLS itself can answer differently the other way.
                        let is_final = error.sqlstate().is_some_and(|code| code != NOT_ADMITTED);
                        failure = if is_final { Some(error) } else { failure.or(Some(error)) };
                        if is_final {
                            break;
                        }
                    }
                }
            }
            task.check()?;
            let no_tls = || Error::new(ErrorKind::Connection, "the server does not offer TLS");
            let failure = failure.unwrap_or_else(no_tls);
            failures.push(failure.during(format_args!("cannot connect to {address}")));
        }
        let first = failures.remove(0);
        Err(failures.into_iter().fold(first, Error::and))
    }

    fn attempt(
        connection: &Connection,
        address: &Address,
        database: &str,
        encrypted: bool,
        wait_limit: WaitLimit<'a>,
    ) -> Result<Option<Self>> {
        let mut stream = Stream::connect(address, wait_limit)?;
        let numeric = stream.peer().map(|peer| peer.ip().to_string());
        if encrypted {
            let Some(tls) = tls::upgrade(stream, connection, address, wait_limit)? else {
                return Ok(None);
            };
            stream = tls;
        }
        let address = Address { numeric, ..address.clone() };
        let (received, database) = (BytesMut::new(), database.into());
        let mut session = Self { stream, received, wait_limit, address, key: (0, 0), database };
        session.log_in(connection).map_err(|error| match error.kind() {
            _ if error.sqlstate() == Some(WRONG_PASSWORD)
                && connection.get("password").is_none() =>
            {
                let hint = "the password came from the password file, where spaces are part of it";
                error.with_kind(ErrorKind::Connection).and(hint)
            }
            ErrorKind::Server => error.with_kind(ErrorKind::Connection),
            _ => error,
        })?;
        session.wait_limit.deadline = None;
        let [standby, read_only] = session.row(
            "SELECT pg_catalog.pg_is_in_recovery(), \
             pg_catalog.current_setting('transaction_read_only')",
        )?;
        match (connection.get("target_session_attrs"), &*standby, &*read_only) {
            (Some(wanted @ "primary"), "t", _)
            | (Some(wanted @ "standby"), "f", _)
            | (Some(wanted @ "read-write"), _, "on")
            | (Some(wanted @ "read-only"), _, "off") => {
                bail!(Connection, "the server is not {wanted}")
            }
            _ => Ok(Some(session)),
        }
    }

    fn log_in(&mut self, connection: &Connection) -> Result<()> {
        let (user, database) = (connection.user(), self.database.clone());
        let mut parameters = vec![
            ("user", user.as_str()),
            ("database", &database),
            ("client_encoding", "UTF8"),
            ("application_name", connection.get("application_name").unwrap_or("offcopy")),
        ];
        parameters.extend(connection.get("options").map(|options| ("options", options)));
        self.send(|out| frontend::startup_message(parameters, out))?;
        let place = Address { numeric: None, ..self.address.clone() };
        let password = || {
            connection.password(&place, &database).ok_or_else(|| {
                let message = format!("{user:?} needs a password; set PGPASSWORD or use ~/.pgpass");
                let error = Error::new(ErrorKind::Connection, message);
                connection.password_file_problem.iter().fold(error, Error::and)
            })
        };
        loop {
            match self.receive()? {
                Message::AuthenticationOk => {}
                Message::AuthenticationCleartextPassword => {
                    let password = password()?;
                    self.send(|out| frontend::password_message(password.as_bytes(), out))?;
                }
                Message::AuthenticationMd5Password(body) => {
                    let hash = md5_hash(user.as_bytes(), password()?.as_bytes(), body.salt());
                    self.send(|out| frontend::password_message(hash.as_bytes(), out))?;
                }
                Message::AuthenticationSasl(body)
                    if body
                        .mechanisms()
                        .any(|name| Ok(name == SCRAM_SHA_256))
                        .map_err(connection_error)? =>
                {
                    self.scram(&password()?)?;
                }
                Message::BackendKeyData(body) => self.key = (body.process_id(), body.secret_key()),
                Message::ReadyForQuery(_) => return Ok(()),
                Message::ErrorResponse(body) => return Err(server_error(&body)),
                _ => bail!(Connection, "the server asks for an unsupported way of logging in"),
            }
        }
    }

    fn scram(&mut self, password: &str) -> Result<()> {
        let mut scram = ScramSha256::new(password.as_bytes(), ChannelBinding::unsupported());
        self.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), out))?;
        loop {
            match self.receive()? {
                Message::AuthenticationSaslContinue(body) => {
                    scram.update(body.data()).map_err(connection_error)?;
                    self.send(|out| frontend::sasl_response(scram.message(), out))?;
                }
                Message::AuthenticationSaslFinal(body) => {
                    return scram.finish(body.data()).map_err(connection_error);
                }
                Message::ErrorResponse(body) => return Err(server_error(&body)),
                _ => bail!(Connection, "the server did not prove that it knows the password"),
            }
        }
    }

    /// Overrides what the role or the database has set, which could end or subvert our queries.
    pub fn reset_timeouts_and_search_path(&mut self) -> Result<()> {
        self.execute(&format!("SET search_path = pg_catalog; {NO_TIMEOUTS}"))
    }

    pub fn execute(&mut self, sql: &str) -> Result<()> {
        self.query(sql).map(drop)
    }

    pub fn rows<const N: usize>(&mut self, sql: &str) -> Result<Vec<Row<N>>> {
        let rows = self.query(sql)?.into_iter().map(Row::try_from);
        rows.map(|row| row.or_else(|_| bail!(Server, "the answer has the wrong shape"))).collect()
    }

    pub fn row<const N: usize>(&mut self, sql: &str) -> Result<Row<N>> {
        self.rows(sql)?.pop().ok_or_else(|| Error::new(ErrorKind::Server, "the answer is empty"))
    }

    fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        self.wait_limit.task.check()?;
        // If the server has gone, what it said last explains more than a broken pipe does.
        let sent = self.send(|out| frontend::query(sql, out));
        let (mut rows, mut failure) = (Vec::new(), None);
        loop {
            match self.receive() {
                Ok(Message::DataRow(body)) => rows.push(columns(&body)?),
                Ok(Message::ErrorResponse(body)) => failure = Some(server_error(&body)),
                Ok(Message::ReadyForQuery(_)) => return failure.map_or(Ok(rows), Err),
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::Cancelled => {
                    // Without an answer the server still ends the command when it sees us gone.
                    let _ = self.cancel();
                    return Err(error);
                }
                Err(error) => return Err(failure.or(sent.err()).unwrap_or(error)),
            }
        }
    }

    fn cancel(&self) -> Result<()> {
        let wait_limit =
            WaitLimit { task: &Task::new(), deadline: Some(Instant::now() + CLOSE_TIMEOUT) };
        let mut request = BytesMut::new();
        frontend::cancel_request(self.key.0, self.key.1, &mut request);
        let mut stream = Stream::connect(&self.address, wait_limit)?;
        stream.send(&request)?;
        stream.read(&mut [0], wait_limit).map(drop)
    }

    /// Runs `work`, then leaves and waits until the server's process is gone, and with it the
    /// session's slot and backup.
    pub fn run<T>(mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let result = work(&mut self);
        self.close();
        result
    }

    pub fn close(mut self) {
        let wait_limit =
            WaitLimit { task: &Task::new(), deadline: Some(Instant::now() + CLOSE_TIMEOUT) };
        let mut terminate = BytesMut::new();
        frontend::terminate(&mut terminate);
        if self.stream.send(&terminate).is_ok() {
            while let Ok(1..) = self.stream.read(&mut [0; 4096], wait_limit) {}
        }
    }

    fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>) -> Result<()> {
        let mut message = BytesMut::new();
        write(&mut message).map_err(connection_error)?;
        self.stream.send(&message)
    }

    /// The next message that is not a mere notice.
    fn receive(&mut self) -> Result<Message> {
        loop {
            let length = self.received.get(1..5).and_then(|bytes| bytes.try_into().ok());
            if length.is_some_and(|bytes| u32::from_be_bytes(bytes) as usize > LARGEST_MESSAGE) {
                bail!(Connection, "the answer is not PostgreSQL's");
            }
            match Message::parse(&mut self.received).map_err(connection_error)? {
                Some(Message::NoticeResponse(_) | Message::ParameterStatus(_)) => {}
                Some(message) => return Ok(message),
                None => {
                    let mut buffer = [0; 16 << 10];
                    match self.stream.read(&mut buffer, self.wait_limit)? {
                        0 => bail!(Connection, "the server closed the connection"),
                        length => self.received.extend_from_slice(&buffer[..length]),
                    }
                }
            }
        }
    }
}

fn columns(row: &DataRowBody) -> Result<Vec<String>> {
    let text = |range| String::from_utf8_lossy(&row.buffer()[range]).into_owned();
    row.ranges()
        .map(|range| Ok(range.map(text).unwrap_or_default()))
        .collect()
        .map_err(connection_error)
}

fn server_error(body: &ErrorResponseBody) -> Error {
    let (mut lines, mut sqlstate) = (Vec::new(), String::new());
    let mut fields = body.fields();
    while let Ok(Some(field)) = fields.next() {
        let value = String::from_utf8_lossy(field.value_bytes()).into_owned();
        match field.type_() {
            b'C' => sqlstate = value,
            b'M' | b'D' | b'H' => lines.push(value),
            _ => {}
        }
    }
    Error::new(ErrorKind::Server, lines.join("\n")).with_sqlstate(sqlstate)
}

//! A request as the scripted server received it.

use std::io::{self, BufRead, Read};
use std::time::Instant;

use serde_json::Value;

/// A request as it arrived.
#[derive(Clone, Debug)]
pub struct Request {
    /// The method.
    pub method: String,
    /// The request target as sent: path and query, still encoded.
    pub target: String,
    /// Every header line in order, with names in lower case.
    pub headers: Vec<(String, String)>,
    /// The body, without chunk framing.
    pub body: Vec<u8>,
    /// When the head had been read.
    pub arrived: Instant,
    /// How many requests came before this one.
    pub index: usize,
    /// How many of those had the same method, target and body: 0 on a first try.
    pub repeats: usize,
    /// How many connections were accepted before the one that carried it.
    pub connection: usize,
}

impl Request {
    /// The target without its query, still encoded.
    pub fn path(&self) -> &str {
        self.target.split_once('?').map_or(&self.target, |(path, _)| path)
    }

    /// Every query parameter in order, decoded.
    pub fn query_pairs(&self) -> Vec<(String, String)> {
        let query = self.target.split_once('?').map_or("", |(_, query)| query);
        form_urlencoded::parse(query.as_bytes()).into_owned().collect()
    }

    /// The first query parameter of this name, decoded.
    pub fn query(&self, name: &str) -> Option<String> {
        self.query_pairs().into_iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    /// A query parameter that must be a number if it is there.
    #[track_caller]
    pub fn number(&self, name: &str) -> Option<usize> {
        self.query(name).map(|text| text.parse().unwrap_or_else(|_| panic!("{name}={text} is no number")))
    }

    /// The first header of this name, in any letter case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    /// The body, which must be UTF-8.
    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).expect("the request body is UTF-8")
    }

    /// The body, which must be JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error} in {}", self.text()))
    }

    /// The first field of this name in a form body, decoded.
    pub fn form(&self, name: &str) -> Option<String> {
        form_urlencoded::parse(&self.body).find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    /// Reads one request. The server fills in `index` and `repeats`.
    pub(super) fn read(reader: &mut impl BufRead, connection: usize) -> io::Result<Self> {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            read_line(reader, &mut head)?;
        }
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut parsed = httparse::Request::new(&mut headers);
        parsed.parse(&head).map_err(io::Error::other)?;
        let headers = parsed.headers.iter();
        let mut request = Self {
            method: parsed.method.unwrap_or_default().to_owned(),
            target: parsed.path.unwrap_or_default().to_owned(),
            headers: headers
                .map(|h| (h.name.to_lowercase(), String::from_utf8_lossy(h.value).into()))
                .collect(),
            body: Vec::new(),
            arrived: Instant::now(),
            index: 0,
            repeats: 0,
            connection,
        };
        if request.header("transfer-encoding").is_some() {
            request.body = read_chunks(reader)?;
        } else if let Some(length) = request.header("content-length") {
            request.body = vec![0; length.parse().map_err(io::Error::other)?];
            reader.read_exact(&mut request.body)?;
        }
        Ok(request)
    }
}

fn read_line(reader: &mut impl BufRead, out: &mut Vec<u8>) -> io::Result<()> {
    match reader.read_until(b'\n', out)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(()),
    }
}

fn read_chunks(reader: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let mut line = Vec::new();
        read_line(reader, &mut line)?;
        let Ok(httparse::Status::Complete((_, size))) = httparse::parse_chunk_size(&line) else {
            return Err(io::Error::other("bad chunk size"));
        };
        reader.take(size).read_to_end(&mut body)?;
        read_line(reader, &mut line)?;
        if size == 0 {
            return Ok(body);
        }
    }
}

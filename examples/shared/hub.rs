//! A model's files, in a folder or on the Hugging Face hub.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use hf_hub::{Cache, api::sync::ApiBuilder};
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;
use ureq::RedirectAuthHeaders;

pub const CONFIG: &str = "config.json";
pub const WEIGHTS: &str = "model.safetensors";

/// `source` is a folder, or else a model's name on the hub.
pub fn find(source: &str, file: &str) -> Result<PathBuf> {
    let folder = Path::new(source);
    if !folder.is_dir() {
        return download(source, file).with_context(|| format!("{source} is no folder"));
    }
    let path = folder.join(file);
    ensure!(path.exists(), "{source} has no {file}");
    Ok(path)
}

/// The file in the hub's cache, where Python's tools leave it too, or else in a folder beside that.
pub fn download(model: &str, file: &str) -> Result<PathBuf> {
    let cache = Cache::from_env();
    let own = cache.path().with_file_name("burn-jet").join(model);
    let path = cache
        .model(model.into())
        .get(file)
        .unwrap_or(own.join(file));
    // hf-hub's own download needs headers that mirrors of the hub may leave out.
    let fetch = || -> Result<()> {
        let url = ApiBuilder::from_env()
            .build()?
            .model(model.into())
            .url(file);
        let agent = ureq::builder().redirect_auth_headers(RedirectAuthHeaders::SameHost);
        let mut request = agent.try_proxy_from_env(true).build().get(&url);
        let token = env::var("HF_TOKEN").ok().filter(|token| !token.is_empty());
        if let Some(token) = token.or_else(|| cache.token()) {
            request = request.set("Authorization", &format!("Bearer {token}"));
        }
        let mut body = request.call()?.into_reader();
        eprintln!("Downloading {url} to {}", own.display());
        fs::create_dir_all(&own)?;
        let mut partial = NamedTempFile::new_in(&own)?;
        io::copy(&mut body, &mut partial)?;
        partial.persist(&path)?;
        Ok(())
    };
    if !path.exists() {
        fetch().with_context(|| format!("the Hugging Face hub did not give {file} of {model}"))?;
    }
    Ok(path)
}

pub fn parse<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || -> Result<T> { Ok(serde_json::from_slice(&fs::read(path)?)?) };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Makes the folder for a model's `files`, so that a bad one costs no training.
pub fn reserve(folder: &Path, files: &[&str]) -> Result<()> {
    let name = folder.display();
    for file in files {
        let is_free = !folder.join(file).exists();
        ensure!(is_free, "{name} holds a model's {file} already");
    }
    fs::create_dir_all(folder).with_context(|| format!("cannot make {name}"))?;
    tempfile::tempfile_in(folder).with_context(|| format!("cannot write to {name}"))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader, Write},
        net::TcpListener,
        process::Command,
        thread,
    };

    use super::*;

    /// Starts a hub that gives a file of one byte to the bearer of `secret`, and returns its URL.
    fn private_hub() -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            for mut stream in listener.incoming().map(Result::unwrap) {
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
                let status = match head.contains(&"Authorization: Bearer secret".into()) {
                    true => "200 OK",
                    false => "401 Unauthorized",
                };
                let reply =
                    format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: 1\r\n\r\n7");
                stream.write_all(reply.as_bytes()).unwrap();
            }
        });
        url
    }

    /// The test runs itself again for each download, which needs an environment of its own.
    #[test]
    fn a_private_model_takes_the_token() {
        const IS_CHILD: &str = "HUB_TEST_CHILD";
        if env::var_os(IS_CHILD).is_some() {
            let path = download("own/model", CONFIG).unwrap();
            assert_eq!(fs::read(path).unwrap(), b"7");
            return;
        }
        let hub = private_hub();
        for (variable, login, is_given) in [
            ("secret", "", true),
            ("secret", "stale", true),
            ("", "secret", true),
            ("", "", false),
        ] {
            let home = tempfile::tempdir().unwrap();
            fs::write(home.path().join("token"), login).unwrap();
            let child = Command::new(env::current_exe().unwrap())
                .arg("a_private_model_takes_the_token")
                .env_clear()
                .envs([
                    (IS_CHILD, ""),
                    ("HF_ENDPOINT", &hub),
                    ("HF_TOKEN", variable),
                ])
                .env("HF_HOME", home.path())
                .output()
                .unwrap();
            let printed = String::from_utf8_lossy(&child.stdout);
            assert_eq!(child.status.success(), is_given, "{printed}");
            assert!(is_given || printed.contains("status code 401"), "{printed}");
        }
    }
}

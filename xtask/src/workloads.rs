//! A distribution's own programs under load, for the tasks that measure profilers.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::install;
use crate::shell::{Run, as_root, command};

/// Bash scripts, which run as root in a folder of their own. They know `$DURATION` in seconds, a free loopback
/// `$PORT`, and the C sources that two of our dependencies bundle: `$SQLITE` and `$ZSTD`.
pub struct Workload {
    pub name: &'static str,
    packages: &'static [&'static str],
    setup: &'static str,
    /// What is profiled, from its start to its exit.
    subject: &'static str,
    client: Option<Client>,
}

/// Drives a server from outside the profiler's scope.
struct Client {
    is_up: &'static str,
    load: &'static str,
    stop: &'static str,
}

const PRELUDE: &str = r#"set -e; export LC_ALL=C
    PATH=/usr/sbin:/usr/bin:/sbin:/bin:$(printf '%s:' /usr/lib/postgresql/*/bin)/nonexistent
    export PGDATA=$PWD/pg PGHOST=$PWD/pg PGUSER=nobody PGDATABASE=postgres
    as_nobody() { setpriv --reuid=nobody --regid=nogroup --clear-groups "$@"; }"#;

pub const WORKLOADS: &[Workload] = &[
    Workload {
        name: "redis",
        packages: &["redis-server"],
        setup: "",
        subject: "redis-server --bind 127.0.0.1 --port $PORT --save ''",
        client: Some(Client {
            is_up: "redis-cli -p $PORT ping",
            load: "timeout $DURATION redis-benchmark -p $PORT -l -q -P 16 -r 100000 || [ $? = 124 ]",
            stop: "redis-cli -p $PORT shutdown nosave",
        }),
    },
    Workload {
        name: "postgresql",
        packages: &["postgresql"],
        setup: "install -d -o nobody -m 700 pg; as_nobody initdb --no-sync --auth=trust
            printf '%s\\n' \"listen_addresses = ''\" \"unix_socket_directories = '$PGHOST'\" 'fsync = off' >> pg/postgresql.conf
            as_nobody pg_ctl start -l pg/log; trap 'as_nobody pg_ctl stop' EXIT; pgbench -i -q -s 5",
        subject: "as_nobody postgres",
        client: Some(Client { is_up: "pg_isready", load: "pgbench -n -c 4 -T $DURATION", stop: "as_nobody pg_ctl stop" }),
    },
    Workload {
        name: "nginx",
        packages: &["nginx", "wrk"],
        setup: "cp $ZSTD/zstd.h page; chmod a+r page
            temporary=$(printf '%s_temp_path temporary; ' client_body proxy fastcgi uwsgi scgi)
            echo \"daemon off; worker_processes 2; pid nginx.pid; events {} http { access_log off; $temporary
                server { listen 127.0.0.1:$PORT; root .; } }\" > nginx.conf",
        subject: "nginx -p $PWD -e stderr -c nginx.conf",
        client: Some(Client {
            is_up: ": < /dev/tcp/127.0.0.1/$PORT",
            load: "wrk -t 1 -c 16 -d $DURATION http://127.0.0.1:$PORT/page",
            stop: "nginx -p $PWD -e stderr -c nginx.conf -s quit",
        }),
    },
    Workload {
        name: "sqlite3",
        packages: &["sqlite3"],
        setup: "",
        subject: "while ((SECONDS < DURATION)); do sqlite3 :memory: \"
            create table t as select value as id, hex(randomblob(8)) as name, value % 1000 as class from generate_series(1, 1000000);
            create index by_name on t(name);
            select class, count(*), max(name) from t where name like '%A1%' group by class order by 2;\"; done",
        client: None,
    },
    Workload {
        name: "openssl speed",
        packages: &["openssl"],
        setup: "",
        subject: "openssl speed -seconds $(((DURATION + 7) / 8)) -bytes 1024 sha256 sha512 aes-128-cbc rsa2048 ecdsap256 ecdhx25519",
        client: None,
    },
    Workload {
        name: "clang",
        packages: &["clang"],
        setup: "",
        subject: "clang -O1 -w -c $SQLITE/sqlite3.c",
        client: None,
    },
    Workload {
        name: "make -j2",
        packages: &["build-essential"],
        setup: "cp -r $ZSTD zstd; chmod -R u+w zstd",
        subject: "make -j2 --always-make CFLAGS='-O1 -w' $(find zstd -name '*.c' | sed 's/c$/o/')",
        client: None,
    },
];

/// A workload that is set up, and can be run any number of times.
pub struct Prepared {
    workload: &'static Workload,
    folder: TempDir,
    variables: String,
}

impl Workload {
    pub fn prepare(&'static self, duration_seconds: u32) -> Result<Prepared> {
        install::apt(self.packages)?;
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let metadata = command("cargo metadata --locked --format-version=1 --filter-platform=host-tuple").read()?;
        let metadata = serde_json::from_str(&metadata)?;
        let sqlite = crate_folder(&metadata, "libsqlite3-sys")?.join("sqlite3");
        let zstd = crate_folder(&metadata, "zstd-sys")?.join("zstd/lib");
        let variables =
            format!("DURATION={duration_seconds} PORT={port} SQLITE='{}' ZSTD='{}'", sqlite.display(), zstd.display());
        let folder = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir()?;
        let prepared = Prepared { workload: self, folder, variables };
        prepared.script(self.setup)?;
        Ok(prepared)
    }
}

fn crate_folder(metadata: &serde_json::Value, name: &str) -> Result<PathBuf> {
    let package = metadata["packages"].as_array().into_iter().flatten().find(|package| package["name"] == name);
    let folder = package.and_then(|package| Path::new(package["manifest_path"].as_str()?).parent());
    Ok(folder.with_context(|| format!("{name} is no longer a dependency"))?.to_owned())
}

impl Prepared {
    /// A command that runs as root in the workload's folder.
    pub fn command(&self) -> Command {
        let mut command = as_root("env");
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        command
    }

    pub fn read(&self, file: &str) -> Result<String> {
        fs::read_to_string(self.folder.path().join(file)).with_context(|| format!("cannot read {file}"))
    }

    fn text(&self, script: &str) -> String {
        format!("{PRELUDE}; {}\n{script}", self.variables)
    }

    fn script(&self, script: &str) -> Result<()> {
        let output = self.command().args(["bash", "-c", &self.text(script)]).output()?;
        ensure!(output.status.success(), "`{script}` failed:\n{}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }

    /// Runs the subject as the last arguments of `profiler`, and gives the CPU seconds that the kernel charged to it.
    pub fn run_under(&self, profiler: &mut Command) -> Result<f64> {
        let log = fs::File::create(self.folder.path().join("log"))?;
        let subject = self.text(&format!("{}\ntimes > times", self.workload.subject));
        let mut running = profiler.args(["bash", "-c", &subject]).stdout(Stdio::null()).stderr(log).spawn()?;
        let driven = self.workload.client.as_ref().map_or(Ok(()), |Client { is_up, load, stop }| {
            let loaded = self.script(&format!("until ({is_up}); do ((SECONDS < 60)); sleep 0.1; done; {load}"));
            loaded.and(self.script(stop))
        });
        let status = running.wait()?;
        ensure!(status.success(), "{} ended with {status}:\n{}", self.workload.name, self.read("log")?);
        driven?;
        self.read("times")?.split_whitespace().map(|time| seconds(time).context("bash wrote no times")).sum()
    }
}

impl Drop for Prepared {
    fn drop(&mut self) {
        // Its files are root's.
        let _ = as_root("rm -rf").arg(self.folder.path()).status();
    }
}

/// Reads bash's `1m2.345s`.
fn seconds(time: &str) -> Option<f64> {
    let (minutes, seconds) = time.strip_suffix('s')?.split_once('m')?;
    Some(60.0 * minutes.parse::<f64>().ok()? + seconds.parse::<f64>().ok()?)
}

//! Real programs under load, for the tasks that measure profilers.

/// A set of bash scripts, which run as root in a folder of their own. They can use `$DURATION` in seconds, a free
/// loopback `$PORT`, the tests' `$PROGRAMS`, and the C sources that two of our dependencies bundle: `$SQLITE` and
/// `$ZSTD`.
#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub packages: &'static [&'static str],
    pub setup: &'static str,
    /// The script that is profiled, from its start to its exit.
    pub subject: &'static str,
    pub client: Option<Client>,
}

/// Drives a server from outside the profiler's scope.
#[derive(Clone, Copy)]
pub struct Client {
    pub is_up: &'static str,
    pub load: &'static str,
    pub stop: &'static str,
}

pub const PRELUDE: &str = r#"set -e; export LC_ALL=C
    PATH=/usr/sbin:/usr/bin:/sbin:/bin:$(printf '%s:' /usr/lib/postgresql/*/bin)/nonexistent
    export PGDATA=$PWD/pg PGHOST=$PWD/pg PGUSER=nobody PGDATABASE=postgres
    as_nobody() { setpriv --reuid=nobody --regid=nogroup --clear-groups "$@"; }"#;

const REDIS_CLIENT: Client = Client {
    is_up: "redis-cli -p $PORT ping",
    load: "timeout $DURATION redis-benchmark -p $PORT -l -q -P 16 -r 100000 || [ $? = 124 ]",
    stop: "redis-cli -p $PORT shutdown nosave",
};

pub const REDIS: Workload = Workload {
    name: "redis",
    packages: &["redis-server"],
    setup: "",
    subject: "redis-server --bind 127.0.0.1 --port $PORT --save ''",
    client: Some(REDIS_CLIENT),
};

pub const CLANG: Workload = Workload {
    name: "clang",
    packages: &["clang"],
    setup: "",
    subject: "clang -O1 -w -c $SQLITE/sqlite3.c",
    client: None,
};

pub const MAKE: Workload = Workload {
    name: "make -j2",
    packages: &["build-essential"],
    setup: "cp -r $ZSTD zstd; chmod -R u+w zstd",
    subject: "make -j2 --always-make CFLAGS='-O1 -w' $(find zstd -name '*.c' | sed 's/c$/o/')",
    client: None,
};

pub const WEB_SERVICE: Workload = Workload {
    name: "nginx, Python and redis at 300 requests/s",
    packages: &["nginx", "python3", "redis-server"],
    setup: "temporary=$(printf '%s_temp_path temporary; ' client_body proxy fastcgi uwsgi scgi)
        echo \"daemon off; user root; worker_processes 2; pid nginx.pid; events {} http { access_log off; $temporary
            server { listen 127.0.0.1:$PORT; location / { proxy_pass http://unix:$PWD/app.sock; } } }\" > nginx.conf",
    subject: "rm -f app.sock; redis-server --port 0 --unixsocket redis.sock --save '' &
        python3 $PROGRAMS/servers/counter.py &
        nginx -p $PWD -e stderr -c nginx.conf; kill $(jobs -p); wait",
    client: Some(Client {
        is_up: "curl -fsS --noproxy '*' http://127.0.0.1:$PORT/",
        // curl waits for whole milliseconds, so this is a little more.
        load: "timeout $DURATION curl -fsS --noproxy '*' --rate 300/s \"http://127.0.0.1:$PORT/[1-9999999]\" || [ $? = 124 ]",
        stop: "nginx -p $PWD -e stderr -c nginx.conf -s quit",
    }),
};

const SQLITE: Workload = Workload {
    name: "sqlite3",
    packages: &["sqlite3"],
    setup: "echo \"
        create table t as select value as id, hex(randomblob(8)) as name, value % 1000 as class from generate_series(1, 1000000);
        create index by_name on t(name);
        select class, count(*), max(name) from t where name like '%A1%' group by class order by 2;\" > queries.sql",
    subject: "while ((SECONDS < DURATION)); do sqlite3 :memory: < queries.sql; done",
    client: None,
};

/// The workloads of `cargo xtask stacks`.
pub const DISTRIBUTION: &[Workload] = &[
    REDIS,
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
    SQLITE,
    Workload {
        name: "openssl speed",
        packages: &["openssl"],
        setup: "",
        subject: "openssl speed -seconds $(((DURATION + 7) / 8)) -bytes 1024 sha256 sha512 aes-128-cbc rsa2048 ecdsap256 ecdhx25519",
        client: None,
    },
    CLANG,
    MAKE,
];

/// The workloads of `cargo xtask bench`. They are timed, so all but the last do a fixed amount of work.
pub const TIMED: &[Workload] = &[
    Workload {
        name: "redis",
        client: Some(Client {
            load: "redis-benchmark -p $PORT -q -P 16 -r 100000 -n $((DURATION * 120000)) -t set,get,incr,lpush,lpop,sadd,hset",
            ..REDIS_CLIENT
        }),
        ..REDIS
    },
    Workload {
        name: "clang",
        subject: "clang -O0 -g -w -c $SQLITE/sqlite3.c; clang -O2 -w -c $ZSTD/compress/zstd_{compress,opt,*fast}.c",
        ..CLANG
    },
    Workload { subject: "for _ in $(seq $DURATION); do sqlite3 :memory: < queries.sql; done", ..SQLITE },
    Workload {
        name: "make -j2",
        subject: "make -j2 --always-make CFLAGS=-w $(find zstd -name '*.c' | sed 's/c$/o/')",
        ..MAKE
    },
    Workload {
        name: "python",
        packages: &["python3"],
        setup: "",
        subject: "python3 $PROGRAMS/runtimes/workload.py $((DURATION * 3))",
        client: None,
    },
    IDLE,
];

pub const IDLE: Workload =
    Workload { name: "idle", packages: &[], setup: "", subject: "sleep $DURATION", client: None };

/// Its subject runs `crowd.c`, with frame pointers as `./crowd-fp` and without as `./crowd`.
pub const CROWD: Workload = Workload {
    name: "crowd",
    packages: &["build-essential"],
    setup: "gcc -O2 $PROGRAMS/crowd.c -o crowd; gcc -O2 -fno-omit-frame-pointer $PROGRAMS/crowd.c -o crowd-fp",
    subject: "",
    client: None,
};

# What each script needs, by Debian's names, and the function that installs it.
# shellcheck shell=bash disable=SC2034

BUILD_PACKAGES=(
  cmake
  g++
  gcc
  libc6-dev
  libcrypt-dev
  libdeflate-dev
  libedit-dev
  libgmime-3.0-dev
  libhiredis-dev
  liblua5.4-dev
  libnghttp2-dev
  libpq-dev
  libsimdjson-dev
  libsqlite3-dev
  libssl-dev
  liburing-dev
  lua-argparse
  make
  openssl
  pkg-config
  zlib1g-dev
)

TEST_PACKAGES=(
  apache2-utils
  b4
  bzip2
  certbot
  coreutils
  curl
  dnsmasq-base
  faketime
  git
  haproxy
  lei
  libio-socket-ssl-perl
  libnss-wrapper
  libuid-wrapper
  lua-bitop
  lua-busted
  lua-cqueues
  lua-filesystem
  lua-luv
  lua-nginx-dns
  lua-nginx-memcached
  lua-nginx-redis
  lua-redis
  lua-rex-pcre2
  lua-sec
  lua-socket
  lua-system
  lua-zlib
  lua5.4
  man-db
  memcached
  mosquitto-clients
  nghttp2-client
  nginx-light
  nodejs
  pebble
  pgbouncer
  postgresql
  public-inbox
  redis-server
  systemd
  python3-aiosmtpd
  python3-prometheus-client
  python3-websockets
  xz-utils
  zstd
)

SOAK_PACKAGES=(
  lua-filesystem
  lua-luassert
  lua-sec
  lua-socket
  lua-system
  lua-zlib
)

INSTALL_PACKAGES=(
  curl
  dpkg-dev
  file
  git
  logrotate
  lua5.4
  luarocks
  man-db
)

LINT_PACKAGES=(
  clang-format
  clang-tidy
  lua-check
  lua5.4
  shellcheck
)

FUZZ_PACKAGES=(
  clang
  libclang-rt-dev
  libglib2.0-dev
  liblua5.4-dev
  libsimdjson-dev
  pkg-config
)

BENCH_PACKAGES=(
  curl
  libnginx-mod-http-lua
  libsearch-xapian-perl
  lua-cjson
  lua-cqueues
  lua-luv
  lua-nginx-redis
  lua5.4
  mosquitto
  nghttp2-client
  nginx-light
  node-ws
  nodejs
  postgresql
  public-inbox
  python3-asyncpg
  python3-uvloop
  redis-server
  wrk
)

# Ubuntu's Chromium is a snap behind a package of another name. Debian's needs the helper for its
# sandbox wherever users may not make namespaces, as in most containers.
if grep -qsx ID=debian /etc/os-release; then
  TEST_PACKAGES+=(chromium chromium-sandbox)
elif ! command -v chromium >/dev/null; then
  if grep -qsx ID=ubuntu /etc/os-release; then
    TEST_PACKAGES+=(chromium-browser)
  else
    TEST_PACKAGES+=(chromium)
  fi
fi

# Homebrew keeps these out of pkg-config's sight, and this one off the PATH.
if [[ $OSTYPE == darwin* ]] && command -v brew >/dev/null; then
  kegs=$(brew --prefix)/opt
  for keg in libedit libpq libxcrypt lua@5.4 openssl@3 sqlite zlib; do
    export PKG_CONFIG_PATH=${PKG_CONFIG_PATH:+$PKG_CONFIG_PATH:}$kegs/$keg/lib/pkgconfig
  done
  PATH=$PATH:$kegs/lua@5.4/bin
fi

# FreeBSD calls the interpreter lua54, and the specs run it by Debian's name.
if ! command -v lua5.4 >/dev/null && command -v lua54 >/dev/null; then
  links=${XDG_CACHE_HOME:-$HOME/.cache}/tidewheel/links
  mkdir -p "$links"
  ln -sf "$(command -v lua54)" "$links/lua5.4"
  PATH=$PATH:$links
fi

# Prints a package's name in Homebrew, then in FreeBSD's pkg. "rock:" marks one from LuaRocks, and
# "-" one whose name there is not known.
foreign_names() {
  case $1 in
    cmake | curl | git | haproxy | memcached | pgbouncer) echo "$1 $1" ;;
    coreutils) echo coreutils coreutils ;;
    dnsmasq-base) echo dnsmasq dnsmasq ;;
    libcrypt-dev) echo libxcrypt libxcrypt ;;
    libdeflate-dev | libedit-dev | libnghttp2-dev) echo "${1%-dev} ${1%-dev}" ;;
    libgmime-3.0-dev) echo gmime gmime30 ;;
    libhiredis-dev) echo hiredis hiredis ;;
    liblua5.4-dev | lua5.4) echo lua@5.4 lua54 ;;
    libpq-dev) echo libpq postgresql17-client ;;
    libsimdjson-dev) echo simdjson simdjson ;;
    libsqlite3-dev) echo sqlite sqlite3 ;;
    libssl-dev | openssl) echo openssl@3 openssl ;;
    lua-argparse) echo rock:argparse lua54-argparse ;;
    lua-busted | lua-cqueues | lua-luv) echo "rock:${1#lua-} rock:${1#lua-}" ;;
    lua-filesystem | lua-sec | lua-socket | lua-system) echo "rock:${1/-/} rock:${1/-/}" ;;
    lua-zlib) echo rock:lua-zlib rock:lua-zlib ;;
    luarocks) echo luarocks lua54-luarocks ;;
    mosquitto-clients) echo mosquitto mosquitto ;;
    nghttp2-client) echo nghttp2 nghttp2 ;;
    nginx-light) echo nginx nginx ;;
    pkg-config) echo pkgconf pkgconf ;;
    postgresql) echo postgresql@17 postgresql17-server ;;
    redis-server) echo redis redis ;;
    zlib1g-dev) echo zlib - ;;
    *) echo - - ;;
  esac
}

# name_missing PACKAGE... prints how to install them on this system.
name_missing() {
  local package name brew pkg installer='pkg install' native='' rocks='' others=''
  if [[ $OSTYPE == darwin* ]]; then installer='brew install'; fi
  for package; do
    read -r brew pkg < <(foreign_names "$package")
    case $OSTYPE in
      darwin*) name=$brew ;;
      freebsd*) name=$pkg ;;
      *) name=- ;;
    esac
    case $name in
      -) others+=" $package" ;;
      rock:*) rocks+=" ${name#rock:}" ;;
      *) [[ "$native " == *" $name "* ]] || native+=" $name" ;;
    esac
  done
  if [[ $rocks ]] && ! command -v luarocks >/dev/null; then
    read -r brew pkg < <(foreign_names luarocks)
    if [[ $OSTYPE == darwin* ]]; then native+=" $brew"; else native+=" $pkg"; fi
  fi
  if [[ $native ]]; then echo "Please run: $installer$native"; fi
  for name in $rocks; do echo "Please run: luarocks --lua-version 5.4 install $name"; done
  if [[ $others ]]; then echo "Please install (these are Debian's names):$others"; fi
}

# Whether this machine has what the package provides, as far as that can be told without dpkg.
is_provided() {
  case $1 in
    g++) command -v "${CXX:-c++}" ;;
    gcc | libc6-dev) command -v "${CC:-cc}" ;;
    liblua5.4-dev) pkg-config lua5.4 || pkg-config lua-5.4 || pkg-config lua54 ;;
    liburing-dev) [[ $OSTYPE != linux* ]] || pkg-config liburing ;;
    coreutils) command -v gtimeout || { [[ $OSTYPE == linux* ]] && command -v timeout; } ;;
    libcrypt-dev) pkg-config libxcrypt ;;
    libssl-dev) pkg-config openssl ;;
    zlib1g-dev) pkg-config zlib ;;
    lib*-dev) pkg-config "${1%-dev}" || pkg-config "${1:3:${#1}-7}" ;;
    libnginx-mod-http-lua | nginx-light) command -v nginx ;;
    apache2-utils) command -v htpasswd ;;
    logrotate | mosquitto) PATH=$PATH:/usr/sbin command -v "$1" ;;
    mosquitto-clients) command -v mosquitto_sub ;;
    nghttp2-client) command -v h2load ;;
    postgresql) test -x "$(pg_config --bindir)/postgres" ;;
    pgbouncer) PATH=$PATH:/usr/sbin command -v pgbouncer ;;
    b4 | lei) command -v "$1" ;;
    public-inbox) command -v public-inbox-init ;;
    libnss-wrapper) pkg-config nss_wrapper ;;
    libuid-wrapper) pkg-config uid_wrapper ;;
    libsearch-xapian-perl) perl -MSearch::Xapian -e 1 ;;
    libio-socket-ssl-perl) perl -MIO::Socket::SSL -e 1 ;;
    systemd) command -v systemd-socket-activate ;;
    python3-prometheus-client) /usr/bin/python3 -c 'import prometheus_client' ;;
    man-db) command -v man ;;
    dpkg-dev) command -v dpkg-shlibdeps ;;
    python3-*) /usr/bin/python3 -c "import ${1#python3-}" ;;
    node-ws) node -e 'require("ws")' ;;
    lua-nginx-dns) test -e /usr/share/lua/5.1/nginx/dns/resolver.lua ;;
    lua-nginx-*) test -e "/usr/share/lua/5.1/nginx/${1#lua-nginx-}.lua" ;;
    lua-redis) test -e /usr/share/lua/5.1/redis.lua ;;
    lua-bitop) lua5.4 -e 'require "bit"' ;;
    lua-rex-pcre2) lua5.4 -e 'require "rex_pcre2"' ;;
    dnsmasq-base) test -x /usr/sbin/dnsmasq ;;
    nodejs) command -v node ;;
    xz-utils) command -v xz ;;
    lua-check) command -v luacheck ;;
    lua-filesystem) lua5.4 -e 'require "lfs"' ;;
    lua-sec) lua5.4 -e 'require "ssl"' ;;
    lua-*) lua5.4 -e "require '${1#lua-}'" ;;
    *) command -v "$1" ;;
  esac >/dev/null 2>&1
}

apt_get() {
  local sudo=()
  if ((EUID != 0)); then sudo=(sudo); fi
  # Offline, systemctl starts none of the servers that are installed: the specs run their own.
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive SYSTEMD_OFFLINE=1 \
    apt-get -qq -y -o DPkg::Lock::Timeout=300 --no-install-recommends "$@" >&2
}

# need_packages PACKAGE... installs those that are missing. Without apt it names them and returns:
# a feature may be optional, or be there under another name.
need_packages() {
  local package missing=()
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    for package; do is_provided "$package" || missing+=("$package"); done
    ((${#missing[@]} == 0)) || name_missing "${missing[@]}" >&2
    return 0
  fi

  local installed
  installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' "$@" 2>/dev/null) || true
  for package; do
    grep -qxF "installed $package" <<<"$installed" || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  ((EUID == 0)) || command -v sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}"
  echo "Installing ${missing[*]}" >&2
  apt_get update || echo "Going on with the package lists at hand" >&2
  apt_get install "${missing[@]}" || die "cannot install ${missing[*]}"
}

# need_conda FOLDER PROGRAM=VERSION... puts a FOLDER of the cache first on the PATH, and installs the
# programs there from conda-forge if one is missing.
need_conda() {
  local tools=${XDG_CACHE_HOME:-$HOME/.cache}/tidewheel/$1 package missing=()
  PATH=$tools/bin:$PATH
  for package in "${@:2}"; do
    command -v "${package%=*}" >/dev/null || missing+=("${package%=*}")
  done
  ((${#missing[@]} > 0)) || return 0
  command -v micromamba >/dev/null ||
    die "please install ${missing[*]}, or micromamba, which takes them from conda-forge"
  echo "Installing ${missing[*]} into $tools" >&2
  micromamba create -q -y -p "$tools" --override-channels -c conda-forge "${@:2}" >&2
}

# need_unpacked VARIABLE FOLDER PROGRAM PACKAGE... exports VARIABLE as a root that has the packages'
# files, or as empty if PROGRAM is on this machine already. They are only unpacked, into a FOLDER of
# the cache: installing them would start a mail server and cron jobs.
need_unpacked() {
  local root=${XDG_CACHE_HOME:-$HOME/.cache}/tidewheel/$2 libraries fresh package
  export "$1="
  if [[ -x $3 ]]; then return; fi
  if ! command -v apt-get >/dev/null; then
    echo "Please install $3 (Debian's name: $4)" >&2
    return
  fi
  export "$1=$root"
  if [[ ! -d $root ]]; then
    mkdir -p "${root%/*}"
    fresh=$(mktemp -d "$root.XXXXXX")
    apt_get update || echo "Going on with the package lists at hand" >&2
    (cd "$fresh" && apt-get -qq download "${@:4}") || die "cannot download $4"
    for package in "$fresh"/*.deb; do
      dpkg-deb -x "$package" "$fresh"
      dpkg-deb -f "$package" Depends | grep -oE '(^| )lib[^ ,]+' | grep -v -- '-perl$' >>"$fresh/needs"
    done
    mv -T "$fresh" "$root"
  fi
  read -rd '' -a libraries <"$root/needs" || true
  need_packages "${libraries[@]}"
}

need_inn() { need_unpacked INN_ROOT inn /usr/lib/news/bin/innd inn2 inn2-inews; }

need_postfix() { need_unpacked POSTFIX_ROOT postfix /usr/lib/postfix/sbin/master postfix; }

# Puts the Debug Adapter Protocol's own test client on NODE_PATH. Debian has no package of it.
need_dap_client() {
  local folder=${XDG_CACHE_HOME:-$HOME/.cache}/tidewheel/dap
  export NODE_PATH=$folder/node_modules${NODE_PATH:+:$NODE_PATH}
  if [[ -d $folder/node_modules/@vscode/debugadapter-testsupport ]]; then return; fi
  command -v npm >/dev/null || need_packages npm # other builds of Node bring their own
  npm install --silent --no-audit --prefix "$folder" @vscode/debugadapter-testsupport@1.68 >&2 ||
    echo "Please install @vscode/debugadapter-testsupport with npm, in $folder" >&2
}

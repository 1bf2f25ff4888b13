# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the top of the checkout.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# Where conda-forge's MPIs and linters are, one folder each.
tools=${RDV_TEST_MPI_DIR:-$PWD/build-tools}

heading() {
  printf '\n== %s\n' "$*"
}

# Installs the missing packages for the given purposes of scripts/packages.txt.
install_packages() {
  local purpose package missing=() as_root=() can_check=true
  command -v dpkg-query >/dev/null || can_check=false
  while read -r purpose package; do
    [[ " $* " == *" $purpose "* && -n $package ]] || continue
    # shellcheck disable=SC2016 # The braces are dpkg's.
    [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done <scripts/packages.txt
  ((${#missing[@]})) || return 0

  if ! $can_check; then
    echo "This is not Debian, so nothing is installed. You need the equivalents of: ${missing[*]}" >&2
    return 0
  fi
  if ((EUID != 0)); then
    as_root=(sudo)
    [[ -t 0 ]] || as_root+=(--non-interactive)
  fi
  heading "Installing ${missing[*]}"
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  if ! { "${apt[@]}" update && "${apt[@]}" install --yes --no-install-recommends "${missing[@]}"; }; then
    echo "Could not install the missing packages. Run this as root, then try again:" >&2
    echo "  apt-get update && apt-get install --no-install-recommends ${missing[*]}" >&2
    return 1
  fi
}

# install_tool FOLDER PACKAGE...: puts conda-forge packages in $tools/FOLDER, if micromamba is there.
install_tool() {
  local prefix=$tools/$1
  shift
  [[ $(cat "$prefix/.complete" 2>/dev/null) != "$*" ]] || return 0
  if ! command -v micromamba >/dev/null; then
    echo "No micromamba, so $* is not installed." >&2
    return 0
  fi
  local action=create
  [[ ! -d $prefix/conda-meta ]] || action=install
  micromamba "$action" --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" &&
    echo "$*" >"$prefix/.complete"
}

# unpack_packages PURPOSE FOLDER: unpacks those of scripts/packages.txt in $tools/FOLDER. Installing them would start
# their daemons.
unpack_packages() {
  local root=$tools/$2 packages file
  mapfile -t packages < <(sed -n "s/^$1 //p" scripts/packages.txt)
  [[ $(cat "$root/.complete" 2>/dev/null) != "${packages[*]}" ]] || return 0
  rm -rf "$root" && mkdir -p "$root" && (cd "$root" && apt-get -qq download "${packages[@]}") || return
  for file in "$root"/*.deb; do
    dpkg-deb --extract "$file" "$root" && rm "$file" || return
  done
  for file in "$root"/usr/sbin/*-wlm; do
    [[ ! -e $file ]] || ln -s "${file##*/}" "${file%-wlm}"
  done
  echo "${packages[*]}" >"$root/.complete"
}

unpack_servers() {
  local redis=$tools/servers/usr/bin/redis-server
  unpack_packages unpack servers || return
  # redis-tools holds the server, which takes its role from the name that it is called by.
  [[ -L $redis ]] || ln -s /usr/bin/redis-check-rdb "$redis"
}

# Puts Debian's kernel, which has Yama, in $tools/kernel for QEMU to start.
unpack_kernel() {
  local root=$tools/kernel package
  [[ ! -e $root/vmlinuz && $(uname -m) == x86_64 ]] || return 0
  package=$(apt-cache depends linux-image-cloud-amd64 | sed -n 's/^ *Depends: //p')
  rm -rf "$root" && mkdir -p "$root" && (cd "$root" && apt-get -qq download "$package") || return
  dpkg-deb --fsys-tarfile "$root"/*.deb | tar -x -C "$root" ./boot && rm "$root"/*.deb &&
    mv "$root"/boot/vmlinuz-* "$root/vmlinuz"
}

# build PRESET [TARGET...]: everything, unless targets are named.
build() {
  local preset=$1
  shift
  cmake --preset "$preset" --log-level WARNING "-DRDV_BUILD_TESTS=${build_tests:-ON}" >/dev/null &&
    cmake --build --preset "$preset" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "${@:-all}"
}

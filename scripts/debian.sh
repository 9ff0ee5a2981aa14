# shellcheck shell=bash
# For scripts that unpack Debian's packages without installing them, and so without root.

# Moves into a scratch folder, and points `apt` at these suites alone. It fails unless this is Debian 12.
use_suites() {
  local keyring=/usr/share/keyrings/debian-archive-keyring.gpg mirror suite
  # shellcheck disable=SC2016 # The variable is apt's own.
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' 2>/dev/null |
    grep -m1 '/debian/$' || true)
  [[ -n $mirror && -f $keyring ]] || return 1

  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  cd "$scratch" || exit
  mkdir -p lists/partial cache/archives/partial none
  touch status
  for suite; do
    echo "deb [signed-by=$keyring] $mirror $suite main"
  done >sources.list
  apt update || exit
}

apt() {
  apt-get -qq -o "Dir::Etc::SourceList=$scratch/sources.list" -o "Dir::Etc::SourceParts=$scratch/none" \
    -o "Dir::State::Lists=$scratch/lists" -o "Dir::State::status=$scratch/status" -o "Dir::Cache=$scratch/cache" \
    -o "APT::Sandbox::User=$(id -un)" "$@"
}

# Fills a folder with these packages. Debian keeps only the latest build of each, so pin the upstream version.
unpack() {
  local folder=$1 package
  shift
  apt download "$@"
  rm -rf "$folder"
  mkdir -p "$folder"
  for package in *.deb; do dpkg -x "$package" "$folder"; done
  rm ./*.deb
}

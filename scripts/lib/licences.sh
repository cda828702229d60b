# shellcheck shell=bash
# Sourced by package.sh: finds the package that a file came from, and copies that package's licence.
# Each *_licence FILE FOLDER prints the package's name and version, or fails when its installer does not know the file.

# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# conda keeps the texts in its package cache, which may have been emptied since.
conda_licence() {
  local prefix=$1 record package texts
  while prefix=${prefix%/*} && [[ -n $prefix && ! -d $prefix/conda-meta ]]; do :; done
  record=$(grep -lsF -m 1 "\"${1#"$prefix"/}\"" "$prefix"/conda-meta/*.json | head -n 1)
  [[ -n $record ]] || return
  package=$(basename "$record" .json)
  texts=$(sed -n 's/^ *"source": "\(.*\)",\?$/\1/p' "$record")/info/licenses
  # GCC's libraries install theirs instead.
  [[ $package != lib@(gcc|gomp|stdcxx)-* ]] || texts=$prefix/share/licenses
  cp -rLT "$texts" "$2/$package" 2>/dev/null || return
  echo "$package (conda-forge), $(sed -n 's/^ *"license": "\(.*\)",\?$/\1/p' "$record")"
}

debian_licence() {
  local list package
  # A package may list under /lib what now lies in /usr/lib. dpkg-query --search would take ten times as long.
  list=$(grep -lsxF -e "$1" -e "${1#/usr}" /var/lib/dpkg/info/*.list | head -n 1)
  [[ -n $list ]] || return
  package=$(basename "$list" .list)
  install -D -m 644 "/usr/share/doc/${package%:*}/copyright" "$2/${package%:*}/copyright" 2>/dev/null || return
  # The copyright files only refer to the GPL, the LGPL and the Apache licence.
  [[ -d $2/common-licenses ]] || cp -r /usr/share/common-licenses "$2/"
  # shellcheck disable=SC2016
  dpkg-query -W -f '${Package} ${Version} (apt), from the source package ${source:Package} ${source:Version}\n' "$package"
}

# NVIDIA's own installer and its wheels put the licences near the top of the toolkit.
toolkit_licence() {
  local folder=$1 package agreement wheel text
  case ${1##*/} in
    libcudart.so* | libcublas*) package=cuda-toolkit agreement=EULA.txt wheel=nvidia_cuda_runtime ;;
    libnccl.so*) package=nccl agreement=LICENSE.txt wheel=nvidia_nccl ;;
    *) return 1 ;;
  esac
  while folder=${folder%/*} && [[ -n $folder ]]; do
    for text in "$folder/$agreement" "$folder/dist-info/$wheel"*/licenses/License.txt; do
      [[ -f $text ]] || continue
      install -D -m 644 "$text" "$2/$package/$agreement"
      echo "$package (NVIDIA)"
      return
    done
  done
  return 1
}

# install_arrow keeps the texts beside the libraries.
arrow_licence() {
  local folder=${1%/lib/*}
  [[ -f $folder/arrow.txt ]] || return
  cp -rT "$folder/licenses" "$2/apache-arrow" || return
  echo "apache-arrow $(sed -n 's/^pyarrow==//p' "$folder/arrow.txt") (PyPI), Apache-2.0"
}

# gather_licences FOLDER: fills it for the files that standard input lists as "NAME PATH", and writes its index.txt.
gather_licences() {
  local name path package
  mkdir -p "$1"
  while read -r name path; do
    path=$(realpath -m "$path")
    if ! package=$(arrow_licence "$path" "$1" || conda_licence "$path" "$1" || debian_licence "$path" "$1" ||
      toolkit_licence "$path" "$1"); then
      package="no licence was found"
      say "No licence was found for $path; add it to the archive before you pass that on"
    fi
    printf '%-24s %s\n' "$name" "$package"
  done | sort >"$1/index.txt"
}

# shellcheck shell=sh
# Replaces the file $f with stdin, whole or not at all. $1 is the path as it was given,
# $2 the size to expect, and $3 a name for the draft. With $4, it only removes that draft.
if [ -L "$f" ] && { [ -f "$f" ] || [ ! -e "$f" ]; }; then
	f=$(readlink -f "$f" && echo .) || { echo "$1 is a link that leads nowhere" >&2; exit 1; }
	f=${f%??}
fi
folder=${f%/*}/ size=$2
draft=$folder$3
[ "$4" ] && exec rm -f "$draft"

# A mount point, or a file in a folder that cannot be written, cannot be replaced.
# It is grown first, so that a full disk shows before any of it is overwritten.
overwrite() {
	was=$(wc -c <"$f") || exit
	if [ "$was" -lt "$size" ] && ! head -c $((size - was)) /dev/zero >>"$f"; then
		dd if=/dev/null of="$f" bs=1 seek=$((was)) 2>/dev/null
		exit 1
	fi
	cat 1<>"$f" && dd if=/dev/null of="$f" bs=1 seek="$size" 2>/dev/null
}

mkdir -p "$folder" || exit
mode=
if [ -e "$f" ]; then
	[ -f "$f" ] || exec cat >"$f"      # a device or pipe takes it as it comes
	[ -w "$f" ] || true >>"$f" || exit # which says why not
	[ -w "$folder" ] || { overwrite; exit; }
	mode=$(stat -c %a "$f") || exit
	umask 077
fi
trap 'rm -f "$draft"' EXIT
# The input ends early if the server is killed.
cat >"$draft" && [ "$(wc -c <"$draft")" -eq "$size" ] || exit
if [ -z "$mode" ]; then
	mv -f "$draft" "$f"
elif ! { chmod "$(printf %o $((0$mode & 0777)))" "$draft" && mv -f "$draft" "$f" 2>/dev/null; }; then
	overwrite <"$draft"
fi

# Completion for tfsh. In ~/.bashrc: eval "$(tfsh completions bash)"
_tfsh() {
    local rest program=${1/#\~/$HOME}
    COMPREPLY=()
    while IFS= read -r rest; do
        COMPREPLY+=("$2$rest")
    done < <("$program" completions bash --line="${COMP_LINE:0:COMP_POINT}" 2>/dev/null)
}
complete -o nospace -F _tfsh tfsh

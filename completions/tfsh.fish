# Completion for tfsh. Install: tfsh completions fish > ~/.config/fish/completions/tfsh.fish
function __tfsh_complete
    set -l program (string replace -r '^~' $HOME -- (commandline -opc)[1])
    $program completions fish --line=(commandline -cp | string collect) 2>/dev/null
end
complete -c tfsh -f -k -a '(__tfsh_complete)'

package cli

import (
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// completeWord starts the command line by which a shell asks what may follow.
const completeWord = "__complete"

// Each script falls back on file names when nothing that is offered fits.
var completionScripts = map[string]string{
	"bash": `_sluice() { mapfile -t COMPREPLY < <(compgen -W "$("$1" __complete "${COMP_WORDS[@]:1:COMP_CWORD-1}")" -- "$2"); }
complete -o default -F _sluice sluice
`,
	"zsh": `_sluice() { compadd -- ${(f)"$($words[1] __complete ${words[2,CURRENT-1]})"} || _files }
compdef _sluice sluice
`,
	"fish": `complete -c sluice -a '(sluice __complete (commandline -opc)[2..])'
`,
}

type completionCommand struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"The shell. Load it with: source <(sluice completion bash)"`
}

func (c completionCommand) Run(p Process) error {
	p.printf("%s", completionScripts[c.Shell])
	return nil
}

// completions lists, one a line, the commands and flags that may follow some words.
func completions(at *kong.Node, words []string) string {
	for _, word := range words {
		if i := slices.IndexFunc(at.Children, func(n *kong.Node) bool { return n.Name == word }); i >= 0 {
			at = at.Children[i]
		}
	}
	var next []string
	for _, child := range at.Children {
		next = append(next, child.Name)
	}
	if at.DefaultCmd != nil {
		at = at.DefaultCmd
	}
	for _, flag := range slices.Concat(at.AllFlags(true)...) {
		if len(words) > 0 && !flag.IsBool() && (words[len(words)-1] == "--"+flag.Name || words[len(words)-1] == "-"+string(flag.Short)) {
			return ""
		}
		next = append(next, "--"+flag.Name)
	}
	return strings.Join(next, "\n") + "\n"
}

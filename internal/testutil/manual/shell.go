package manual

import (
	"path"
	"regexp"
	"slices"
	"strings"
)

// Call is a program's arguments, as a shell would split them.
type Call struct {
	Place
	Args []string
}

// Calls returns each use of a program in the blocks that a user would type.
func (m Manual) Calls(program string) (calls []Call) {
	for _, b := range m.Blocks {
		if slices.Contains([]string{"", "sh", "console"}, b.Language) {
			calls = append(calls, CallsIn(b.Place, b.Text, program)...)
		}
	}
	return calls
}

var word = regexp.MustCompile(`(?:'[^'\n]*'|"[^"\n]*"|[^\s'"])+`)

// CallsIn returns each use of a program in a script, whose lines may start with a prompt.
func CallsIn(place Place, script, program string) (calls []Call) {
	for line := range strings.Lines(strings.ReplaceAll(script, "\\\n", " ")) {
		commands := [][]string{nil}
		for _, text := range word.FindAllString(line, -1) {
			last := &commands[len(commands)-1]
			if text[0] == '#' {
				break
			} else if slices.Contains([]string{"&&", "||", "|", "&", ";", ">", ">>", "<"}, text) {
				commands = append(commands, nil)
			} else if len(*last) > 0 || text != "$" && text != "sudo" && !strings.Contains(text, "=") {
				*last = append(*last, strings.NewReplacer("'", "", `"`, "").Replace(text))
			}
		}
		for _, words := range commands {
			if len(words) > 0 && path.Base(words[0]) == program {
				calls = append(calls, Call{place, words[1:]})
			}
		}
	}
	return calls
}

package ipxe

import (
	"strings"
	"testing"
)

func TestKernelArgumentsStayText(t *testing.T) {
	for _, arg := range []string{"a=${mac}", "||", "&&", ";", "#x", `a="b || shell"`, "a\nshell", `a\`, "é"} {
		if _, err := Standalone([]string{"rw", arg}); err == nil {
			t.Errorf("%q passes", arg)
		}
	}
	script, err := Boot("http://192.0.2.1/a/", []string{"a=b;c", "d=$e#f", `g="h i"`})
	if err != nil || !strings.Contains(string(script), ` a=b;c d=$e#f g="h i" || goto wait`) {
		t.Errorf("%v\n%s", err, script)
	}
}

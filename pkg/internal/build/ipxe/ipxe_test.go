package ipxe

import (
	"strings"
	"testing"
)

// iPXE ends a script at the first command that fails, unless || follows it.
func TestEachStepOnTheNetworkIsTriedAgain(t *testing.T) {
	standalone, _ := Standalone([]string{"rw"})
	boot, _ := Boot("http://192.0.2.1/a/", []string{"rw"})
	for _, script := range [][]byte{standalone, boot, Ask("http://192.0.2.1/machine.ipxe", true)} {
		_, loop, _ := strings.Cut(string(script), "\n:again\n")
		steps, pause, found := strings.Cut(loop, " ||\n:wait\n")
		if !found || !strings.HasSuffix(pause, "\ngoto again\n") {
			t.Errorf("the last step does not lead back to the first:\n%s", script)
		}
		lines := strings.Split(steps, "\n")
		for _, line := range lines[:len(lines)-1] {
			if line != "imgfree" && !strings.HasSuffix(line, " || goto wait") {
				t.Errorf("%q is tried once", line)
			}
		}
	}
}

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

package cli

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"imgbuild/pkg/internal/validate"
)

func TestValidateReportsOnEveryFile(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, text := range map[string]string{"good": "variant: fcos\nversion: 1.7.0\n", "bad": "naem = 'a'\n", "rpm": "[[packages]]\nname = 'NetworkManager'\n"} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	run := func(want int, args ...string) (string, string) {
		t.Helper()
		var stdout, stderr strings.Builder
		if code := Run(t.Context(), append([]string{"validate"}, args...), nil, &stdout, &stderr); code != want {
			t.Fatalf("%v: exit code %d, want %d: %s", args, code, want, &stderr)
		}
		return stdout.String(), stderr.String()
	}
	run(exitUsage)
	if stdout, stderr := run(exitDone, "good"); stdout != "good: valid butane\n" || !strings.Contains(stderr, "good:2: version") {
		t.Errorf("stdout %q, stderr %q", stdout, stderr)
	}

	run(exitFailed, "rpm")
	run(exitUsage, "--distro=fedora", "rpm")
	if stdout, _ := run(exitDone, "--distro=fedora-43", "--json", "rpm", "good"); !strings.Contains(stdout, `"distro": "fedora-43"`) {
		t.Error(stdout)
	}

	stdout, stderr := run(exitFailed, "--json", "bad", "good", "absent")
	var reports []validate.Report
	if err := json.Unmarshal([]byte(stdout), &reports); err != nil || len(reports) != 3 || reports[0].Valid || !reports[1].Valid || reports[2].Valid {
		t.Errorf("%s, %v", stdout, err)
	}
	if !strings.Contains(stderr, "bad:1: naem: unknown key: did you mean name?") || !strings.Contains(stderr, "cannot read absent") {
		t.Error(stderr)
	}
}

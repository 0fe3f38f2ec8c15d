//go:build integration && e2e

package baddays

import (
	"encoding/json"
	"encoding/xml"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/api/diagnosis"
)

type rehearsed struct {
	Scenario, Outcome, Reason, Console string
	Seconds                            float64
	Diagnoses                          []diagnosis.Code
}

// rehearse plays one scenario, and checks that the exit code and the JUnit file agree with the result.
func rehearse(t *testing.T, image, scenario string, flags ...string) rehearsed {
	t.Helper()
	need.Root(t)
	junit := filepath.Join(t.TempDir(), "junit.xml")
	command := exec.CommandContext(t.Context(), need.Imgbuild(t),
		append([]string{"lab", "rehearse", image, "--scenario", scenario, "--json", "--junit", junit}, flags...)...)
	command.Stderr = t.Output()
	output, runErr := command.Output()
	var all struct{ Results []rehearsed }
	if json.Unmarshal(output, &all) != nil || len(all.Results) != 1 {
		t.Fatalf("%v: %s", runErr, output)
	}
	var report struct {
		Cases []struct {
			Name    string    `xml:"name,attr"`
			Failure *struct{} `xml:"failure"`
		} `xml:"testsuite>testcase"`
	}
	text, err := os.ReadFile(junit)
	must(t, err)
	must(t, xml.Unmarshal(text, &report))
	result := all.Results[0]
	if failed := result.Outcome == "fail"; failed != (runErr != nil) || len(report.Cases) != 1 ||
		report.Cases[0].Name != scenario || failed != (report.Cases[0].Failure != nil) {
		t.Errorf("the outcome is %s, the command ends with %v, and JUnit has:\n%s", result.Outcome, runErr, text)
	}
	return result
}

func TestRehearsal(t *testing.T) {
	var list struct {
		Scenarios []struct {
			Name        string
			NeedsSealed bool
		}
	}
	must(t, json.Unmarshal([]byte(need.Run(t, "lab", "rehearse", "--list", "--json")), &list))
	for _, scenario := range list.Scenarios {
		t.Run(scenario.Name, func(t *testing.T) {
			var buildFlags, flags []string
			if scenario.NeedsSealed {
				key := filepath.Join(t.TempDir(), "my.key")
				need.Run(t, "release", "keygen", "-o", key)
				flags = []string{"--sealing-key", key + ".sealing"}
				buildFlags = append([]string{"--sealed"}, flags...)
			}
			result := rehearse(t, need.Build(t, "worker", "qcow2", buildFlags...), scenario.Name, flags...)
			t.Logf("%s in %.0f s, with %v", result.Outcome, result.Seconds, result.Diagnoses)
			if result.Outcome != "pass" {
				t.Fatal(result.Reason)
			}
			if scenario.NeedsSealed && !strings.Contains(result.Console, "this machine needs its recovery key") {
				t.Error("the TPM has never refused")
			}
			if scenario.Name == "clock-ahead" && (!slices.Contains(result.Diagnoses, diagnosis.Clock) ||
				!strings.Contains(result.Console, "the clock is 10 years ahead of the control plane")) {
				t.Error("the clock was not named")
			}
		})
	}
}

func TestRehearsalOfAnImageThatCannotJoin(t *testing.T) {
	iso := need.Build(t, "worker", "iso", "--butane", writeTemp(t, "broken.bu", `variant: fcos
version: 1.5.0
storage:
  files:
    - path: /etc/default/kubelet
      contents: {inline: KUBELET_EXTRA_ARGS=--no-such-flag}
`))
	if result := rehearse(t, iso, "cloned-disk"); result.Outcome != "skip" {
		t.Errorf("a live image gives %+v", result)
	}
	if result := rehearse(t, iso, "second-nic", "--timeout", "4m"); result.Outcome != "fail" || !slices.Contains(result.Diagnoses, diagnosis.Kubelet) {
		t.Errorf("got %+v", result)
	}
}

func TestRehearsalOfAnARM64ISO(t *testing.T) {
	need.ARM64(t)
	if result := rehearse(t, need.Build(t, "worker", "iso", "--arch=arm64", "--install-to", "any"), "late-stick"); result.Outcome != "pass" {
		t.Errorf("got %+v", result)
	}
}

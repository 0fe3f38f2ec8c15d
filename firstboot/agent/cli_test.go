package agent

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"imgbuild/firstboot/internal/nodetest"
	"imgbuild/firstboot/internal/status"
	"imgbuild/internal/testutil/manual"
	"imgbuild/internal/testutil/released"
	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/nodeconfig"
)

func (n *testNode) command(args ...string) (int, string) {
	var out strings.Builder
	code := program{root: n.Root, host: n, version: "1.2.3", stdout: &out, stderr: &out}.main(n.t.Context(), args)
	return code, out.String()
}

func TestCommands(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		n := newNode(t)
		expect := func(args string, wantCode int, want string) {
			t.Helper()
			if code, out := n.command(strings.Fields(args)...); code != wantCode || !strings.Contains(out, want) {
				t.Errorf("%s: exit %d with %q", args, code, out)
			}
		}
		expect("version", 0, "imgbuild-firstboot 1.2.3")
		expect("--help", 0, "Usage")
		expect("", 2, "Usage")
		expect("status --yaml", 2, "Usage")
		expect("status", 1, "has not run since boot")
		expect("restore-identity", 1, "nothing to restore")
		n.Remove(nodeconfig.ImagePath)
		expect("run", 1, "booted an imgbuild image")
	})
}

// Off a node, each command stops once it has read its arguments.
func TestCommandLinesInTheManualParse(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		n := newNode(t)
		n.Remove(nodeconfig.ImagePath)
		calls := manual.Read(t).Calls("imgbuild-firstboot")
		if len(calls) == 0 {
			t.Fatal("the manual has none")
		}
		for _, call := range calls {
			if code, out := n.command(call.Args...); code != 0 && !strings.Contains(out, "booted an imgbuild image") &&
				!strings.Contains(out, "has not run since boot") {
				t.Errorf("%s: %q: %s", call.Place, call.Args, out)
			}
		}
	})
}

func TestStatusOfAReadyNode(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		cluster := imgbuildCluster(t)
		n, name := joinedNode(t, cluster)
		if _, out := n.command("status"); out != "Ready: "+name+" is a node of "+cluster.URL+"\n" {
			t.Errorf("got %q", out)
		}
		var got status.Status
		_, out := n.command("status", "--json")
		testneed.Must(t, json.Unmarshal([]byte(out), &got))
		if got.State != status.Ready || got.Name != name || got.Server != cluster.URL {
			t.Errorf("got %s", out)
		}
	})
}

func TestReleasedCommandsAndFlagsAreStillOffered(t *testing.T) {
	nodetest.Simulate(t, func(t *testing.T) {
		n := newNode(t)
		entry := regexp.MustCompile(`(?m)^  ([a-z-]+) `)
		for line, recorded := range released.Transcript(t, "agent-help.txt") {
			code, help := n.command(strings.Fields(line)[1:]...)
			for _, name := range entry.FindAllStringSubmatch(recorded, -1) {
				if code != 0 || !strings.Contains(help, " "+name[1]+" ") {
					t.Errorf("%s no longer lists %s:\n%s", line, name[1], help)
				}
			}
		}
	})
}

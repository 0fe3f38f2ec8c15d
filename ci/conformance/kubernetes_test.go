//go:build integration && conformance

package conformance

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/yaml"

	"imgbuild/ci/internal/need"
	"imgbuild/internal/testutil/testneed"
)

var (
	again = flag.Bool("again", false, "also run what has passed on these images")
	focus = flag.String("focus", ".", "run only the conformance tests whose names match")
)

// parallelRuns suits two cores, as most tests wait most of the time.
const parallelRuns = 5

// onVM names tests by a part of their name, with what the nodes in namespaces lack for them.
var onVM = map[string]string{
	"InPlace Resize": "cgroup controllers",
}

// leftOut may have a test only for an image or a kernel feature that a machine without registries cannot have.
var leftOut = map[string]string{}

func conformanceTests(t *testing.T) (names []string) {
	var listed []struct{ Codename string }
	must(t, yaml.Unmarshal([]byte(need.Output(t, exec.Command(tool(t, "e2e.test"), "--list-conformance-tests"))), &listed))
	for _, test := range listed {
		names = append(names, strings.Join(strings.Fields(test.Codename), " "))
	}
	return names
}

func TestKubernetesConformance(t *testing.T) {
	wanted, err := regexp.Compile(*focus)
	must(t, err)
	all := slices.DeleteFunc(conformanceTests(t), func(name string) bool { return !wanted.MatchString(name) })
	outcomes := loadResults(t, "conformance", all)
	var parallel, serial, kernel []string
	for _, name := range all {
		switch {
		case !outcomes.isDue(name, leftOut):
		case reasonFor(name, onVM) != "":
			kernel = append(kernel, name)
		case strings.Contains(name, "[Serial]"):
			serial = append(serial, name)
		default:
			parallel = append(parallel, name)
		}
	}
	if len(parallel)+len(serial) > 0 {
		t.Run("in namespaces", func(t *testing.T) {
			l := newLab(t, recipes(t))
			l.addNamespaceWorkers(t, 2)
			l.runAll(t, outcomes, parallel, parallelRuns)
			l.runAll(t, outcomes, serial, 1)
		})
	}
	if len(kernel) > 0 {
		t.Run("on a VM", func(t *testing.T) {
			l := newLab(t, recipes(t))
			l.addVM(t)
			l.runAll(t, outcomes, kernel, 1)
		})
	}
	outcomes.judge(t, all, leftOut)
}

func (l lab) runAll(t *testing.T, outcomes *results, names []string, runs int) {
	kubectl := filepath.Join(t.TempDir(), "kubectl")
	must(t, os.Symlink(testneed.Built(t, "lib/imgbuild/amd64/kubernetes-all"), kubectl))
	var group errgroup.Group
	group.SetLimit(runs)
	for _, batch := range deal(names) {
		report := filepath.Join(t.TempDir(), "report.json")
		args := append(ginkgoFlags(batch, report), "--kubeconfig="+l.api.Kubeconfig, "--kubectl-path="+kubectl, "--provider=skeleton", "--disable-log-dump")
		run := l.lan.Command(t.Context(), tool(t, "e2e.test"), args...)
		group.Go(func() error {
			log, err := newLog(t)
			if err != nil {
				return err
			}
			defer log.Close()
			run.Stdout, run.Stderr = log, log
			runErr := run.Run()
			text, err := os.ReadFile(report)
			if err != nil {
				return fmt.Errorf("the suite ended with %w, and left no report: see %s", runErr, log.Name())
			}
			logBatch(t, batch, runErr, log)
			return outcomes.add(text, batch)
		})
	}
	must(t, group.Wait())
}

//go:build integration && e2e

package cluster

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/ci/internal/kube"
	"imgbuild/ci/internal/need"
)

// tryOperating runs a command line on the cluster's directory, and returns both streams.
func (s *site) tryOperating(t *testing.T, line string) (said string, code int) {
	command := s.lan.Command(t.Context(), need.Imgbuild(t), append(strings.Fields(line), "--cluster", s.dir)...)
	output, _ := command.CombinedOutput() // The code tells.
	return string(output), command.ProcessState.ExitCode()
}

// operate needs a command to exit with that code, and to say each phrase.
func (s *site) operate(t *testing.T, wantCode int, line string, phrases ...string) string {
	t.Helper()
	said, code := s.tryOperating(t, line)
	t.Logf("$ imgbuild %s\n%s", line, said)
	if code != wantCode {
		t.Fatalf("it exits with %d, want %d", code, wantCode)
	}
	for _, phrase := range phrases {
		if !strings.Contains(said, phrase) {
			t.Errorf("it does not say %q", phrase)
		}
	}
	return said
}

type listedMachine struct {
	ID, State, Reason string
	Hardware          struct{ Serial string }
}

func (s *site) waitListed(t *testing.T, serial, state string) (machine listedMachine) {
	t.Helper()
	need.Eventually(t, timeout, serial+" to be listed as "+state, func() error {
		said, _ := s.tryOperating(t, "nodes list --json")
		var list struct{ Machines []listedMachine }
		err := json.Unmarshal([]byte(said), &list)
		i := slices.IndexFunc(list.Machines, func(m listedMachine) bool { return m.Hardware.Serial == serial && m.State == state })
		if err != nil || i < 0 {
			return errors.New(said)
		}
		machine = list.Machines[i]
		return nil
	})
	return machine
}

func (s *site) waitNodeGone(t *testing.T, name string) {
	t.Helper()
	need.Eventually(t, timeout, "the Node "+name+" to go", func() error {
		if err := s.api.Get("/api/v1/nodes/"+name, &corev1.Node{}); !errors.Is(err, kube.ErrNotFound) {
			return fmt.Errorf("asking for it gives %w", cmp.Or(err, errors.New("the Node")))
		}
		return nil
	})
}

func diskTaint(value string) kube.Check {
	return func(node corev1.Node) error {
		if !slices.Contains(node.Spec.Taints, corev1.Taint{Key: "example.com/disk", Value: value, Effect: corev1.TaintEffectNoSchedule}) {
			return fmt.Errorf("its taints are %v", node.Spec.Taints)
		}
		return nil
	}
}

func untainted(key string) kube.Check {
	return func(node corev1.Node) error {
		if slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key }) {
			return fmt.Errorf("its taints are %v", node.Spec.Taints)
		}
		return nil
	}
}

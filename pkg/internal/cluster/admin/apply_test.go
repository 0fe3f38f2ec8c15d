package admin

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
)

func (c listing) setReport(name string, report clusterstate.SettingsReport) {
	node := c.nodes[name]
	node.Annotations = map[string]string{clusterstate.SettingsReportAnnotation: report.String()}
	c.nodes[name] = node
}

func TestApplyGoesByWhatNodesReport(t *testing.T) {
	var machines []clusterstate.Machine
	for _, name := range []string{"done", "down", "earlier-release", "failed", "late", "other-pool", "rolled-back"} {
		machines = append(machines, fleetWorker(name, name, name))
	}
	c := listingOf(machines...)
	c.setReport("done", clusterstate.SettingsReport{Revision: "7", Pool: "worker"})
	c.setReport("down", clusterstate.SettingsReport{Revision: "6", Pool: "worker"})
	c.nodes["down"].Status.Conditions[0].Status = corev1.ConditionUnknown
	c.setReport("failed", clusterstate.SettingsReport{Revision: "7", Pool: "worker", Problem: "disk full"})
	c.setReport("late", clusterstate.SettingsReport{Revision: "6", Pool: "worker"})
	c.setReport("other-pool", clusterstate.SettingsReport{Revision: "7", Pool: "gpu"})
	c.setReport("rolled-back", clusterstate.SettingsReport{BootID: "former", Revision: "6", Pool: "worker"})
	const want = "[late other-pool] [down earlier-release rolled-back] [failed: disk full]"
	progress := c.checkNodes("7")
	if got := fmt.Sprint(progress.behind, progress.silent, progress.problems); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestGoingBackToTheBridgeNeedNotWaitForTheKubelet(t *testing.T) {
	e := edit{old: clusterspec.Spec{Network: clusterspec.Network{NoPlugin: true}}, listing: listingOf(fleetWorker("w1", "1", "S1"))}
	e.listing.setReport("w1", clusterstate.SettingsReport{Pool: "worker"})
	wantSaid(t, errorText(e.refusals().Err()), "")
	e.listing.setReport("w1", clusterstate.SettingsReport{OtherCNIConfig: "10-flannel.conflist"})
	wantSaid(t, errorText(e.refusals().Err()), "another pod network runs on w1")
}

func TestHistoryFitsBesideTheLargestSpecAndForgetsNoItem(t *testing.T) {
	const secretSize, maxPushes, maxPushedItems = 1 << 20, 100, 4000
	commits := slices.Repeat([]string{strings.Repeat("a", 40)}, clusterstate.CommitsPerPush)
	for _, size := range []int{1, maxPushedItems / maxPushes, maxPushedItems + 1} {
		pushes := clusterstate.History{}.With(newPush(time.Time{}, nil, []Change{{item: "first"}}))
		for range maxPushes + 1 {
			pushes = pushes.With(newPush(pushes.Newest(), commits, make([]Change, size)))
		}
		text, err := json.Marshal(pushes)
		if _, found := lastToChange(pushes, Change{item: "first"}); err != nil || !found || len(text) > secretSize-clusterspec.SecretSize {
			t.Errorf("with %d items a push it takes %d bytes, and knows the first: %t (%v)", size, len(text), found, err)
		}
	}
}

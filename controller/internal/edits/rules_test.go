package edits

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/stickedits"
	"imgbuild/pkg/nodeconfig"
)

func TestEditsMustBeFreshAndLeaveTheSiteReachable(t *testing.T) {
	now := time.Date(2027, 5, 3, 0, 0, 0, 0, time.UTC)
	running := site{history: clusterstate.History{{Time: now.Add(-2 * time.Hour), By: "ana", Commits: []string{"b", "a"}}}}
	type stick struct {
		stickedits.Edits
		next clusterspec.Spec
	}
	for _, c := range []struct {
		change func(*stick)
		want   string
	}{
		{func(*stick) {}, "<nil>"},
		{func(s *stick) { s.Time = running.history[0].Time }, "older than what ana applied"},
		{func(s *stick) { s.Time, s.Force = now.Add(-3*time.Hour), true }, "older"},
		{func(s *stick) { s.Expires = now.Add(-time.Second) }, "expired"},
		{func(s *stick) { s.Commits = []string{"x", "a"} }, "lacks the commit b"},
		{func(s *stick) { s.Commits, s.Force = []string{"x", "a"}, true }, "<nil>"},
		{func(s *stick) { s.next.Cluster.Endpoint = "192.0.2.1:6443" }, "endpoint"},
		{func(s *stick) { s.next.Inventory = clusterspec.Inventory{{Name: "cp2", Role: nodeconfig.ControlPlane}} }, "control planes"},
		{func(s *stick) { s.next.Inventory = clusterspec.Inventory{{Name: "till", Role: nodeconfig.Worker}} }, "<nil>"},
		{func(s *stick) { s.next.Network.NoPlugin = true }, "pod network"},
	} {
		s := stick{Edits: stickedits.Edits{Time: now.Add(-time.Hour), Commits: []string{"c", "b", "a"}}}
		c.change(&s)
		if got := fmt.Sprint(check(s.Edits, s.next, running, now)); !strings.Contains(got, c.want) {
			t.Errorf("got %s, want %q", got, c.want)
		}
	}
}

func TestAStickDeletesNothingThatHoldsData(t *testing.T) {
	var objects []json.RawMessage
	for _, kind := range []string{"Namespace", "PersistentVolumeClaim", "ConfigMap"} {
		objects = append(objects, fmt.Appendf(nil, `{"apiVersion":"v1","kind":%q,"metadata":{"name":"shop"}}`, kind))
	}
	running := clusterspec.Spec{Manifests: []clusterspec.Manifest{{Objects: objects}}, Images: []clusterspec.Image{{SHA256: "1"}}}
	if got := merge(stickedits.Edits{}, clusterspec.Spec{}, running); len(got.Removals) != 1 || got.Removals[0].Kind != "ConfigMap" || len(got.Images) > 0 {
		t.Errorf("it removes %v, and has the images %v", got.Removals, got.Images)
	}
	if got := merge(stickedits.Edits{KeepRemoved: true, KeepImages: true}, clusterspec.Spec{}, running); len(got.Removals) > 0 || len(got.Images) != 1 {
		t.Errorf("told to keep all, it removes %v, and has the images %v", got.Removals, got.Images)
	}
}

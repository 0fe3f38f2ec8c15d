package admin

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/api/memberapi"
	"imgbuild/internal/testutil/testneed"
)

func TestARestoreNeedsEveryKeyOfTheSnapshot(t *testing.T) {
	id := clusterkeys.NewKeyring().Current()
	check := newSnapshotCheck(nil)
	// The name of a key may be split between two writes.
	for _, b := range slices.Concat(make([]byte, magicOffset), boltMagic, []byte("k8s:enc:secretbox:v1:"+id+":data k8s:enc:secretbox:v1:users-own:data")) {
		_, err := check.Write([]byte{b})
		testneed.Must(t, err)
	}
	for phrase, keys := range map[string]*memberapi.Keys{
		"the release on cp1 cannot read them": nil,
		"encrypted with the key " + id:        {},
		"<nil>":                               {Encryption: clusterkeys.KeyringSummary{IDs: []string{id}}},
	} {
		_, err := Backups{&Fleet{}}.keysForRestore([]ControlPlane{{Status: memberapi.Status{Name: "cp1", Keys: keys}}}, check)
		if !strings.Contains(fmt.Sprint(err), phrase) {
			t.Errorf("got %v, want %q", err, phrase)
		}
	}
}

func TestKeysDoNotChangeOnAControlPlaneThatMayGoBack(t *testing.T) {
	members := []ControlPlane{{Status: memberapi.Status{Name: "cp1", Serving: true, Keys: &memberapi.Keys{}}}}
	testneed.Must(t, checkKeysCanChange(members, listing{}))
	var node corev1.Node
	node.Annotations = map[string]string{clusterstate.ReleaseAnnotation: clusterstate.Encode(clusterstate.NodeRelease{Version: 1, Phase: clusterstate.PhaseOnTrial})}
	if err := checkKeysCanChange(members, listing{nodes: map[string]corev1.Node{"cp1": node}}); !strings.Contains(fmt.Sprint(err), "may go back") {
		t.Errorf("got %v", err)
	}
}

func TestNoRotationLeavesANodeOfAnEarlierReleaseBehind(t *testing.T) {
	var current, earlier corev1.Node
	current.Annotations = map[string]string{clusterstate.SettingsReportAnnotation: clusterstate.SettingsReport{FollowsKeys: true}.String()}
	c := listing{nodes: map[string]corev1.Node{"w1": current, "w2": earlier}}
	if err := c.checkNodesFollowKeys(nil); !strings.HasPrefix(fmt.Sprint(err), "w2 has an earlier release") {
		t.Errorf("got %v", err)
	}
	testneed.Must(t, c.checkNodesFollowKeys([]string{"w2"}))
}

package libvirt

import (
	"strings"
	"testing"

	golibvirt "github.com/digitalocean/go-libvirt"
)

func TestAnOldTagGetsItsUUID(t *testing.T) {
	h, original := newHost(t)
	setDescription(t, h, original, "ask Kim\n"+oldTag(h))
	must(t, h.Adopt(t.Context()))
	clone(t, h, original)
	if got := wantOneMachine(t, h); got.Created.Unix() != 1e9 {
		t.Errorf("it is now %+v", got)
	}
	for which, wantStart := range map[golibvirt.DomainModificationImpact]bool{golibvirt.DomainAffectLive: true, golibvirt.DomainAffectConfig: false} {
		text, err := h.description(original, which)
		must(t, err)
		if !strings.HasPrefix(text, "ask Kim\n") || !strings.Contains(text, "uuid=") || strings.Contains(text, "started=") != wantStart {
			t.Errorf("the description is %q", text)
		}
	}
}

func TestAJoinOutlastsAPowerCut(t *testing.T) {
	h, handle := newHost(t)
	if !wantOneMachine(t, h).New {
		t.Fatal("it is not new")
	}
	must(t, h.MarkJoined(t.Context(), "worker-1"))
	running := wantOneMachine(t, h)
	must(t, h.daemon.DomainDestroy(handle))
	if off := wantOneMachine(t, h); running.New || off.New {
		t.Errorf("it is %+v, and then %+v", running, off)
	}
}

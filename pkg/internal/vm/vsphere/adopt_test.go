package vsphere

import (
	"strings"
	"testing"
)

func TestAnOldTagGetsItsUUID(t *testing.T) {
	s := newTestSite(t, "batch", false)
	original := s.create(t)
	setNotes(t, original.handle, "ask Kim\n"+s.oldTag(original)+"\nfirst")
	must(t, s.Adopt(t.Context()))
	s.clone(t, original, "backup")
	notes := notesOf(t, original.handle)
	if got := s.wantOneMachine(t); got.Revision != "r1" || got.Created.Unix() != 1e9 {
		t.Errorf("it is now %+v", got)
	}
	if !strings.HasPrefix(notes, "ask Kim\nimgbuild:v1:") || !strings.HasSuffix(notes, "\nfirst") {
		t.Errorf("the notes are now %q", notes)
	}
}

func TestStartResumesAndSwitchesOn(t *testing.T) {
	s := newTestSite(t, "batch", false)
	made := s.create(t)
	for _, stop := range []string{"suspend", "power off"} {
		call := made.handle.PowerOff
		if stop == "suspend" {
			call = made.handle.Suspend
		}
		_, err := await(t.Context())(call(t.Context()))
		must(t, err)
		if s.wantOneMachine(t).Running {
			t.Fatalf("it runs after %s", stop)
		}
		must(t, s.Start(t.Context(), made.Name))
		if got := s.wantOneMachine(t); !got.Running || got.Started.IsZero() {
			t.Errorf("after %s and a start it is %+v", stop, got)
		}
	}
}

func TestAJoinIsNoted(t *testing.T) {
	s := newTestSite(t, "batch", false)
	made := s.create(t)
	must(t, s.MarkJoined(t.Context(), made.Name))
	if joined := s.wantOneMachine(t); !made.New || joined.New {
		t.Errorf("it is %+v, and then %+v", made.Machine, joined)
	}
}

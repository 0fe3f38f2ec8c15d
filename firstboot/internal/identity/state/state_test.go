package state

import (
	"strings"
	"testing"

	"imgbuild/firstboot/internal/nodetest"
)

func TestLoadSkipsUnknownFields(t *testing.T) {
	m := nodetest.NewMachine(t)
	m.Write(Path, `{"version":1,"name":"n1","later":{"a":1},"stick":{"labels":{"rack":"r1"},"later":2}}`)
	s, err := Load(m.Root)
	if err != nil || s.Name != "n1" || s.Stick.Labels["rack"] != "r1" {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestLoadRefusesWhatItCannotRead(t *testing.T) {
	for content, want := range map[string]string{`{"version":2}`: "format version 2", `{"vers`: "move it away"} {
		m := nodetest.NewMachine(t)
		m.Write(Path, content)
		if _, err := Load(m.Root); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", content, err)
		}
	}
}

package clusterdir

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"imgbuild/internal/sys/fileio"
)

func TestPodSecurityIsEnforcedOrRefused(t *testing.T) {
	s := newSite(t)
	const own = "[api_server.args]\nadmission-control-config-file = '/etc/kubernetes/pki/mine.yaml'\n"
	s.refuses(own, "replaces the file that enforces pod_security")
	base := s.base
	level := func(line string) { s.base = strings.Replace(base, `pod_security = "baseline"`, line, 1) }
	level(`pod_security = "strict"`)
	s.refuses("", `"strict" is not a level`)
	for line, want := range map[string]string{"": "", `pod_security = "warn"`: "", `pod_security = "Restricted"`: "restricted"} {
		level(line)
		if spec, _, err := s.check(""); err != nil || spec.PodSecurity != want {
			t.Errorf("%q gives %q, %v", line, spec.PodSecurity, err)
		}
	}
	level("")
	if _, _, err := s.check(own); err != nil {
		t.Error(err)
	}
}

func TestASealingKeyThatIsLostOrAnothersIsNoticed(t *testing.T) {
	s, other := newSite(t), newSite(t)
	const file = "secrets/sealing.key"
	s.put(file, fileio.Text(other.dir, file))
	_, _, err := s.check("")
	wantError(t, err, "sealing-key.id names another")

	must(t, os.Remove(filepath.Join(s.dir, file)))
	c, err := Open(s.dir)
	must(t, err)
	_, _, err = c.Sealing().NewSealingKey()
	wantError(t, err, "restore it from your backup")

	must(t, os.Remove(filepath.Join(s.dir, sealingKeyIDFile)))
	_, _, err = s.check("")
	must(t, err)
	_, _, err = c.Sealing().NewSealingKey()
	must(t, errors.Join(err, c.Sealing().checkSealingKey()))
}

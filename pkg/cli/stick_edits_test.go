package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"

	"k8s.io/client-go/util/cert"

	"imgbuild/internal/api/envelope"
	"imgbuild/internal/api/stickedits"
	"imgbuild/internal/api/stickreport"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/testutil/testneed"
)

func TestEditsOnAStickAreSignedAndEncrypted(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	expectCommand(t, 0, "cluster init shop --endpoint 127.0.0.1:1")
	expectCommand(t, 0, "cluster init other --endpoint 127.0.0.1:1")
	testneed.Must(t, os.WriteFile("shop/manifests/a.yaml", []byte("{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {a: hunter2}}"), 0o644))
	write := func() []byte {
		expectCommand(t, 0, "stick write stick --cluster shop --edits", "carries the edits of", "0 container images")
		return []byte(fileio.Text("stick", stickedits.Dir, stickedits.File))
	}
	open := func(text []byte, dir string) (stickedits.Edits, error) {
		cas, err := cert.CertsFromFile(dir + "/ca.crt")
		testneed.Must(t, err)
		return stickedits.Open(text, cas)
	}
	text := write()
	first, firstErr := open(text, "shop")
	second, secondErr := open(write(), "shop")
	testneed.Must(t, errors.Join(firstErr, secondErr))
	if !second.Time.After(first.Time) || first.Expires.IsZero() || !bytes.HasPrefix(first.Spec, []byte(envelope.Magic)) {
		t.Errorf("the edits are %+v, and the next are of %s", first, second.Time)
	}
	if _, err := open(text, "other"); err == nil || !strings.Contains(err.Error(), `not signed by this cluster, and say that they are for "shop"`) {
		t.Errorf("another cluster says %v", err)
	}
	var file struct{ Edits, Signature []byte }
	testneed.Must(t, json.Unmarshal(text, &file))
	file.Edits = bytes.Replace(file.Edits, []byte(`"time":"2`), []byte(`"time":"3`), 1)
	redated, _ := json.Marshal(file)
	if _, err := open(redated, "shop"); err == nil || !strings.Contains(err.Error(), "not signed") {
		t.Errorf("edits with a later time give %v", err)
	}
	expectCommand(t, 0, "stick read stick", "No machine has written")
	expectCommand(t, 1, "stick write stick --cluster other --edits", "--force")
	expectCommand(t, 2, "stick write stick --cluster shop --edits --name till", "--name is for a join stick")
	expectCommand(t, 2, "stick write stick --cluster shop --no-images", "goes with --edits")
}

func TestAStickForReportsNeedsNoClusterAndHasNoToken(t *testing.T) {
	t.Chdir(t.TempDir())
	expectCommand(t, 0, "stick write stick --reports", "collects a report")
	if files, _ := os.ReadDir("stick/imgbuild"); len(files) != 1 || files[0].Name() != stickreport.MarkerFile {
		t.Errorf("it has %v", files)
	}
}

package source

import (
	"cmp"
	"crypto/ed25519"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"imgbuild/internal/api/sealing"
	"imgbuild/internal/testutil/testneed"
)

func TestASealedNodeSeesOnlySignedFiles(t *testing.T) {
	public, key, _ := ed25519.GenerateKey(nil)
	_, foreign, _ := ed25519.GenerateKey(nil)
	const profile = "name = 'box'"
	statement := sealing.NewStick(map[string][]byte{"node.toml": []byte(profile)}, time.Time{})
	signature := string(statement.Sign(key))
	const signatureFile = sealing.StickSignatureFile

	for want, content := range map[string]files{
		"node.toml":                   {"node.toml": profile, signatureFile: signature, "other.yaml": "unsigned"},
		"NODE.TOML":                   {"imgbuild/NODE.TOML": profile, "imgbuild/" + signatureFile: signature, "kubeconfig": "unsigned"},
		"nothing":                     {"holiday.txt": "text"},
		"the stick is not signed":     {"node.toml": profile},
		"not signed with this node's": {"node.toml": profile, signatureFile: string(statement.Sign(foreign))},
		"node.toml has been changed":  {"node.toml": profile + "\n", signatureFile: signature},
		"changed or removed":          {signatureFile: signature},
		"kubeconfig has been added":   {"node.toml": profile, signatureFile: signature, "kubeconfig": "unsigned"},
	} {
		volume, copies := fstest.MapFS{}, t.TempDir()
		for name, text := range content {
			volume[name] = &fstest.MapFile{Data: []byte(text)}
		}
		fault := copySigned(volume, slices.Sorted(maps.Keys(content)), sealing.Trust{Settings: public}, copies)
		seen, err := fs.Glob(os.DirFS(copies), "*")
		testneed.Must(t, err)
		if fault != nil && !strings.Contains(fmt.Sprint(fault), want) || fault == nil && cmp.Or(strings.Join(seen, " "), "nothing") != want {
			t.Errorf("want %q, got %q and %v", want, seen, fault)
		}
	}
}

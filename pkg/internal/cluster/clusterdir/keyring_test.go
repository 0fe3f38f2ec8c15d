package clusterdir

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"imgbuild/internal/api/clusterkeys"
	"imgbuild/internal/sys/fileio"
	"imgbuild/internal/testutil/testneed"
	"imgbuild/pkg/nodeconfig"
)

func newDirectory(t *testing.T) *Cluster {
	dir := filepath.Join(t.TempDir(), "shop")
	settings, err := NewSettings(dir, nodeconfig.Cluster{Endpoint: "192.0.2.10"})
	testneed.Must(t, err)
	c, err := Init(dir, settings)
	testneed.Must(t, err)
	return c
}

func TestANewKeyKeepsTheOldOneAndGoesIntoImages(t *testing.T) {
	c := newDirectory(t)
	first, err := c.Keyring()
	testneed.Must(t, err)
	second := clusterkeys.NewKeyring()
	_, err = c.SaveKeyring(second)
	testneed.Must(t, err)
	files, err := c.ControlPlaneFiles()
	testneed.Must(t, err)
	seed := files[slices.IndexFunc(files, func(file File) bool { return file.Path == clusterkeys.KeyringSeedPath })]
	got, err := clusterkeys.ParseKeyring(seed.Data)
	if err != nil || seed.Mode != 0o600 || got.Current() != second.Current() || got.Key(first.Current()) == nil {
		t.Errorf("an image gets %v with the mode %v (%v)", got, seed.Mode, err)
	}
}

func TestADamagedKeyringIsNeverReplaced(t *testing.T) {
	c := newDirectory(t)
	path := filepath.Join(c.dir, secretsDir, keyringFile)
	testneed.Must(t, os.WriteFile(path, []byte("half"), 0o600))
	_, saveErr := c.SaveKeyring(clusterkeys.NewKeyring())
	_, _, checkErr := Check(c.dir)
	if saveErr == nil || checkErr == nil || fileio.Text(path) != "half" {
		t.Errorf("saving gives %v, and the check %v", saveErr, checkErr)
	}
}

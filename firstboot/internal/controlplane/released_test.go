package controlplane

import (
	"path/filepath"
	"testing"

	"imgbuild/firstboot/internal/controlplane/etcd"
	"imgbuild/internal/testutil/released"
)

func TestReleasedRecordOpensWhole(t *testing.T) {
	const name = "controlplane/var/lib/imgbuild/member.json"
	loaded, err := loadRecord(filepath.Join(released.Copy(t, "."), name), etcd.Data(t.TempDir()))
	released.ExpectWhole(t, released.Read(t, name), loaded, err)
}

package clusterdir

import (
	"testing"

	"imgbuild/internal/api/clusterspec"
	"imgbuild/internal/testutil/released"
)

func TestReleasedDirectoryCompilesToTheSpecThatItsClusterHad(t *testing.T) {
	directory, err := Open(released.Copy(t, "cluster"))
	must(t, err)
	stored, err := clusterspec.Unpack(released.Read(t, "controlplane"+clusterspec.CurrentPath))
	must(t, err)
	spec, err := directory.Spec()
	spec.Setups = nil // That release did not store them.
	released.ExpectWhole(t, stored, spec, err)

	revocations, err := directory.Revocations()
	released.ExpectWhole(t, released.Read(t, "cluster/revocations.json"), revocations, err)
	flashed, err := directory.Flashed()
	released.ExpectWhole(t, released.Read(t, "cluster/"+FlashedFile), flashedFile{flashedVersion, flashed}, err)
	_, err = directory.FleetKey()
	must(t, err)
	_, err = directory.AdminKubeconfig()
	must(t, err)
	_, err = directory.NewAdmin()
	must(t, err)
}

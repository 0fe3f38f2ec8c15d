package clusterdir

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"imgbuild/internal/api/clusterstate"
	"imgbuild/internal/sys/fileio"
)

func TestRotationsAtOnceLoseNoKey(t *testing.T) {
	c := newCluster(t)
	first, err := c.FleetKey()
	must(t, err)
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			if _, err := c.NewFleetKey(); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	keys, err := c.FleetKeys()
	must(t, err)
	current, err := c.FleetKey()
	must(t, err)
	if len(keys) != 5 || !keys[0].Equal(first.Public()) || !keys[4].Equal(current.Public()) {
		t.Errorf("there are %d keys, or they are out of order", len(keys))
	}
}

func TestARotationThatFailsHalfWayLeavesTheOldKeyGood(t *testing.T) {
	c := newCluster(t)
	old, err := c.FleetKey()
	must(t, err)
	path := filepath.Join(c.dir, secretsDir, fleetKeyFile)
	must(t, os.Rename(path, path+".aside"))
	must(t, os.Mkdir(path, 0o700))
	_, err = c.NewFleetKey()
	wantError(t, err, "not a regular file")
	must(t, os.Remove(path))
	must(t, os.Rename(path+".aside", path))
	if key, err := c.FleetKey(); err != nil || !key.Equal(old) {
		t.Errorf("the old key is lost: %v", err)
	}
}

func TestFleetKeysThatDoNotFitAreRefused(t *testing.T) {
	c := newCluster(t)
	before := snapshot(t, c.dir)[fleetKeysFile]
	_, err := c.NewFleetKey()
	must(t, err)
	damaged := strings.Replace(snapshot(t, c.dir)[fleetKeysFile], "MCow", "<<<<", 1)

	writeFiles(t, c.dir, map[string]string{fleetKeysFile: before})
	_, err = c.FleetKey()
	wantError(t, err, "its public half is not in")

	writeFiles(t, c.dir, map[string]string{fleetKeysFile: damaged})
	_, err = c.NewFleetKey()
	wantError(t, err, "restore it from git")
	if snapshot(t, c.dir)[fleetKeysFile] != damaged {
		t.Error("the damaged file was overwritten")
	}
}

func TestSavingRevocationsLosesNone(t *testing.T) {
	c := newCluster(t)
	must(t, c.SaveRevocations(clusterstate.Revocations{}))
	if fileio.Exists(filepath.Join(c.dir, revocationsFile)) {
		t.Error("an empty ledger was written")
	}
	var group sync.WaitGroup
	for i := range 4 {
		group.Go(func() {
			entry := clusterstate.Revocation{Subject: clusterstate.Subject{Node: fmt.Sprint("box", i)}}
			if err := c.SaveRevocations(clusterstate.Revocations{}.With(entry)); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	if ledger, err := c.Revocations(); err != nil || len(ledger.Entries) != 4 {
		t.Errorf("%+v, %v", ledger, err)
	}

	writeFiles(t, c.dir, map[string]string{revocationsFile: `{"version": 2}`})
	wantError(t, c.SaveRevocations(clusterstate.Revocations{}), "format version 2")
}

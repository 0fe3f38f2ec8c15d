package admin

import (
	"fmt"
	"testing"

	"imgbuild/internal/api/backup"
)

func TestLatestNeverGuessesBetweenFoundings(t *testing.T) {
	stored := func(foundings ...string) (all []StoredBackup) {
		for i, founding := range foundings {
			all = append(all, StoredBackup{Backup: backup.Backup{Name: fmt.Sprint(founding, i), Founding: founding}})
		}
		return all
	}
	for _, c := range []struct {
		newestFirst []StoredBackup
		foundings   []string
		want        string
	}{
		{stored("old", "old"), []string{"empty"}, "old0"},
		{stored("empty", "old"), []string{"empty"}, "founded more than once"},
		{stored("empty", "old"), []string{"old", "empty"}, "old1"},
		{nil, nil, "no control plane, worker or bucket"},
	} {
		found, err := latestOf(c.newestFirst, c.foundings)
		if err != nil {
			wantSaid(t, err.Error(), c.want)
		} else if found[0].Name != c.want {
			t.Errorf("got %s, want %s", found[0].Name, c.want)
		}
	}
}

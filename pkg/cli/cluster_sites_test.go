package cli

import "testing"

func TestEachSiteHasALineWhateverBecomesOfTheOthers(t *testing.T) {
	t.Chdir(t.TempDir())
	expectCommand(t, 0, "cluster init dead --endpoint 127.0.0.1:1")
	expectCommand(t, 1, "cluster status --cluster dead --cluster missing", "SITE", "unreachable", "unreadable", "2 of 2 sites")
	expectCommand(t, 1, "cluster status dead --json", `"directory": "dead"`, `"state": "unreachable"`)
	expectCommand(t, 2, "cluster status dead missing --kubeconfig x", "own directory's credential")
}

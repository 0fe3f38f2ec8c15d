package admin

import (
	"time"

	"imgbuild/internal/api/backup"
	"imgbuild/internal/api/clusterstate"
	"imgbuild/pkg/nodeconfig"
)

// LastBackup is a control plane's newest good backup. Name is empty before its first.
type LastBackup struct {
	Node string    `json:"node"`
	Name string    `json:"name,omitempty"`
	Time time.Time `json:"time,omitzero"`
	Size int64     `json:"size,omitempty"`
	// Copies names the workers and the other places that have it.
	Copies []string  `json:"copies,omitempty"`
	Due    time.Time `json:"due"`
}

func (s *Status) checkBackups(c listing, now time.Time) {
	if c.spec.Backups.Off {
		s.Notes = append(s.Notes, "Backups are off.")
		return
	}
	for _, status := range c.backups {
		if _, isNode := c.nodes[status.Node]; !isNode || c.role(status.Node) != nodeconfig.ControlPlane {
			continue // It has been removed.
		}
		made, _ := backup.Parse(status.Last)
		last := LastBackup{Node: status.Node, Name: made.Name, Time: made.Time, Size: status.Size, Copies: plainAll(status.Copies), Due: status.Due}
		for _, name := range unionOfKeys(c.nodes, nil) {
			if made.Name != "" && clusterstate.ReportIn(c.nodes[name].Annotations).Backup == made.Name {
				last.Copies = append(last.Copies, name)
			}
		}
		s.Backups = append(s.Backups, last)
		for _, problem := range status.Problems {
			s.problem("%s: %s", status.Node, problem)
		}
		if now.After(status.Due.Add(c.spec.Backups.Grace())) {
			s.problem("%s has missed the backup that was due on %s: see 'imgbuild nodes logs %[1]s --unit imgbuild-controller'",
				status.Node, status.Due.UTC().Format("2006-01-02 15:04 UTC"))
		}
	}
	for _, name := range unionOfKeys(c.nodes, nil) {
		if report, _ := settingsReport(c.nodes[name]); report.BackupProblem != "" {
			s.problem("%s cannot keep a copy of the backup: %s", name, report.BackupProblem)
		}
	}
	if len(s.Backups) == 1 && len(c.nodes) == 1 && c.spec.Backups.Folder+c.spec.Backups.S3.URL == "" {
		s.Notes = append(s.Notes, "The backups are only on the disk that they are of: name a folder or a bucket under [backups].")
	}
}

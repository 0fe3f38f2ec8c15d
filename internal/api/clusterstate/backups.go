package clusterstate

import (
	"encoding/json"
	"time"
)

// BackupStatusName names the ConfigMap of a control plane's BackupStatus.
func BackupStatusName(node string) string { return KindBackup + "." + node }

// BackupStatus is what a control plane says of its own backups.
type BackupStatus struct {
	Version int    `json:"version"`
	Node    string `json:"node"`
	// Last names the newest one that has passed its checks.
	Last string `json:"last,omitempty"`
	Size int64  `json:"size,omitempty"`
	// Copies names the places that have Last too.
	Copies []string `json:"copies,omitempty"`
	// Due is when the next one is to be made.
	Due      time.Time `json:"due"`
	Problems []string  `json:"problems,omitempty"`
}

// BackupAnnotation, on a worker's Node, holds a BackupOrder.
const BackupAnnotation = "imgbuild/backup"

// BackupOrder has a worker keep a copy of a backup.
type BackupOrder struct {
	Name string `json:"name"`
	// From is the address of the control plane that has it.
	From string `json:"from"`
}

// String returns the annotation's value.
func (o BackupOrder) String() string {
	text, _ := json.Marshal(o) // Strings cannot fail.
	return string(text)
}

// BackupOrderIn returns the order among a Node's annotations. It is zero if there is none.
func BackupOrderIn(annotations map[string]string) (order BackupOrder) {
	_ = json.Unmarshal([]byte(annotations[BackupAnnotation]), &order) // Most nodes have none.
	return order
}

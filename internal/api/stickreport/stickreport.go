// Package stickreport is what a machine leaves on a join stick for the person who carries it.
package stickreport

import (
	"strings"
	"time"

	"imgbuild/internal/api/diagnosis"
	"imgbuild/internal/text/textfile"
	"imgbuild/pkg/nodeconfig"
)

const (
	// MarkerFile is in a stick's top folder or in imgbuild/. A node writes to a stick only if this file is on it.
	MarkerFile = "imgbuild-stick.txt"
	// markerLine is how that file begins. It has the format version of the whole.
	markerLine = "imgbuild stick, format 1"
	// Marker is the file as 'imgbuild stick write' makes it.
	Marker = markerLine + "\r\n\r\nEach machine leaves a report in " + Dir + ", which 'imgbuild stick read' shows.\r\n" +
		"Delete this file, and no machine writes to the stick.\r\n"

	// Dir has a folder for each machine, with these two files.
	Dir        = "imgbuild/reports"
	ReportFile = "report.json"
	LogsFile   = "logs.tar.gz"

	// Version is the format version of a Report.
	Version = 1
)

// IsMarker reports whether a file allows a node to write, however an editor has saved it.
func IsMarker(data []byte) bool {
	text, _ := textfile.Decode(data)
	line, _, _ := strings.Cut(string(text), "\n")
	return strings.TrimSpace(line) == markerLine
}

// Report is a machine's verdict. It holds no secret.
type Report struct {
	Version int `json:"version"`
	// Time is by the machine's clock, which may be what is wrong.
	Time      time.Time           `json:"time"`
	Name      string              `json:"name"`
	Role      nodeconfig.Role     `json:"role"`
	Release   string              `json:"release"`
	Serial    string              `json:"serial,omitempty"`
	MACs      []string            `json:"macs,omitempty"`
	Addresses []string            `json:"addresses,omitempty"`
	Stage     string              `json:"stage"`
	Message   string              `json:"message"`
	Diagnosis diagnosis.Diagnosis `json:"diagnosis,omitzero"`
	// Edits says what has become of the edits that a stick last brought.
	Edits string `json:"edits,omitempty"`
}

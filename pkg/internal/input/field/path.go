package field

import "strings"

// Link is a symbolic link on a node.
type Link struct{ Path, Target string }

// StateLinks lead from the folders that are writable on a node to their places in /var.
var StateLinks = []Link{
	{"/usr/local", "/var/usrlocal"},
	{"/opt", "/var/opt"},
	{"/home", "/var/home"},
	{"/root", "/var/roothome"},
	{"/srv", "/var/srv"},
	{"/mnt", "/var/mnt"},
	{"/media", "/var/media"},
}

// links are all the links at the top of a node's file system.
var links = append([]Link{
	{"/bin", "/usr/bin"},
	{"/sbin", "/usr/sbin"},
	{"/lib", "/usr/lib"},
	{"/lib64", "/usr/lib64"},
	{"/var/run", "/run"},
	{"/var/lock", "/run/lock"},
}, StateLinks...)

// RealPath returns where a clean, absolute path leads on a node.
func RealPath(path string) string {
	for _, link := range links {
		if Within(path, link.Path) {
			return link.Target + strings.TrimPrefix(path, link.Path)
		}
	}
	return path
}

// Within says whether a clean path is dir or lies below it.
func Within(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

// Entry says what an OS has at a path. The zero value is a regular file.
type Entry struct {
	Directory bool `json:"directory,omitempty"`
	// Link is the target of a symbolic link.
	Link string `json:"link,omitempty"`
}

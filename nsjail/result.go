package nsjail

// A Result says what happened in a run. Its JSON form is what jail --json prints.
// A list with nothing to say is empty and not nil. If the program never ran, its figures are 0.
type Result struct {
	// Schema is the version of this format.
	Schema int    `json:"schema"`
	ID     string `json:"id"`
	Status Status `json:"status"`
	// ExitCode is what jail exits with: the program's own status, 128+N for
	// signal N, 124 for time, 137 for memory, disk or output, 134 for a trap, 125 if the
	// sandbox failed, and 126 or 127 if the program could not run or was not found.
	ExitCode int `json:"exit_code"`
	// Signal names the signal that ended the program, if one did.
	Signal string `json:"signal,omitempty"`
	// Trap says what a WebAssembly module did, when Status is [StatusTrap].
	Trap string `json:"trap,omitempty"`
	// Error is set when Status is [StatusError].
	Error string `json:"error,omitempty"`

	WallMS          float64 `json:"wall_ms"`
	CPUMS           float64 `json:"cpu_ms"`
	PeakMemoryBytes int64   `json:"peak_memory_bytes"`

	Limits Limits `json:"limits"`
	// LimitsHit names each limit that was met, whether or not it ended the run.
	LimitsHit []string `json:"limits_hit"`
	// Enforcement gives each limit as "kernel", "polled" or "none". The limits
	// are memory, cpus, pids, disk, timeout, cpu_time and output.
	Enforcement map[string]string `json:"enforcement"`
	Layers      Layers            `json:"layers"`

	// Stdout and Stderr hold the streams that were captured, byte for byte.
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
	// StdoutBase64 and StderrBase64 repeat a stream that is not UTF-8, since
	// JSON cannot carry it as text.
	StdoutBase64 []byte `json:"stdout_base64,omitempty"`
	StderrBase64 []byte `json:"stderr_base64,omitempty"`
	// Truncated says that output was dropped: what came past the cap or, with
	// [Policy.Truncate], the middle of a stream.
	Truncated bool `json:"truncated"`

	Denials     []Denial     `json:"denials"`
	Changes     []Change     `json:"changes"`
	Outputs     []Output     `json:"outputs"`
	Connections []Connection `json:"connections"`
	// ChangesOmitted counts the changes past the first 8 MiB of them, which Changes leaves out.
	ChangesOmitted int `json:"changes_omitted,omitempty"`
	// Warnings name each protection that was wanted but weaker or missing.
	Warnings []string `json:"warnings"`
}

// Status is why a run ended. Later releases may add values.
type Status string

// The ways a run can end.
const (
	StatusExited    Status = "exited"
	StatusSignaled  Status = "signaled"
	StatusTimeout   Status = "timeout"
	StatusCPUTime   Status = "cpu_time"
	StatusMemory    Status = "memory"
	StatusOutput    Status = "output"
	StatusDisk      Status = "disk" // only where that limit is polled; otherwise a write fails
	StatusCancelled Status = "cancelled"
	StatusTrap      Status = "trap" // of a WebAssembly module; the exit code is 134, as for abort
	StatusLost      Status = "lost" // only in the log, which has a start and no end
	StatusError     Status = "error"
)

// Limits are the limits of a run, with defaults filled in. Zero means none.
type Limits struct {
	MemoryBytes    int64   `json:"memory_bytes"`
	CPUs           float64 `json:"cpus"`
	Pids           int     `json:"pids"`
	DiskBytes      int64   `json:"disk_bytes"`
	TimeoutMS      float64 `json:"timeout_ms"`
	CPUTimeMS      float64 `json:"cpu_time_ms"`
	MaxOutputBytes int64   `json:"max_output_bytes"`
}

// Layers are the protections that were in force, which may be fewer than were asked for.
type Layers struct {
	Isolation  string   `json:"isolation"`
	Namespaces []string `json:"namespaces"`
	// LandlockABI is 0 without Landlock.
	LandlockABI int `json:"landlock_abi"`
	// Seccomp is the profile, or "none".
	Seccomp string `json:"seccomp"`
	// Cgroup is "v2", "v1" or "none".
	Cgroup string `json:"cgroup"`
	// VMM is the virtual machine monitor, at the microvm level.
	VMM string `json:"vmm,omitempty"`
	// Unconfined names what these layers leave open on this host.
	Unconfined []string `json:"unconfined,omitempty"`
}

// A Denial is something that the program wanted and did not get.
type Denial struct {
	// Kind is "syscall", "file", "network" or "package".
	Kind  string `json:"kind"`
	What  string `json:"what"`
	Count int    `json:"count"`
	// Hint is the flag that would allow it, if there is one.
	Hint string `json:"hint,omitempty"`
}

// A Change is a difference that the program made to a copy-on-write share or an input.
type Change struct {
	// Kind is "added", "modified" or "deleted".
	Kind string `json:"kind"`
	// Path is where the file is, or would be, on the host.
	Path string `json:"path"`
}

// An Output is a file that came back from /out.
type Output struct {
	// Path is where the file now is on the host or, with [Policy.CaptureOutputs], its path from /out.
	Path   string `json:"path"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
	// Content is set only with [Policy.CaptureOutputs]. It is a pointer so that outputs can be compared.
	Content *[]byte `json:"content_base64,omitempty"`
}

func withoutContent(o Output) Output {
	o.Content = nil
	return o
}

// A Connection sums up the traffic with one allowed destination, or through
// one published port.
type Connection struct {
	Host string `json:"host"`
	Port int    `json:"port"`
	// Inbound says that Port is a published port inside.
	Inbound bool `json:"inbound,omitempty"`
	// Count is how many connections were made or tried.
	Count int `json:"count"`
	// SentBytes left the sandbox, and ReceivedBytes entered it.
	SentBytes     int64 `json:"sent_bytes"`
	ReceivedBytes int64 `json:"received_bytes"`
	// Error says why the last connection that failed did.
	Error string `json:"error,omitempty"`
}

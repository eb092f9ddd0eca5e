// Signatures as in ExecuTorch's extension/android, whose archive couldn't be fetched.
package org.pytorch.executorch

import rig.Host
import java.io.File
import java.nio.ByteBuffer
import java.nio.ByteOrder
import java.nio.FloatBuffer

class Module private constructor(private var model: Host?) {
    fun forward(vararg inputs: EValue): Array<EValue> {
        val scores = checkNotNull(model).run(checkNotNull(inputs.single().toTensor().bytes))
        return arrayOf(EValue.from(Tensor(null, scores)))
    }

    fun loadMethod(methodName: String) = require(methodName == "forward")

    fun destroy() {
        model = null
    }

    companion object {
        const val LOAD_MODE_FILE = 0
        const val LOAD_MODE_MMAP = 1

        @JvmStatic
        @JvmOverloads
        fun load(modelPath: String?, loadMode: Int = LOAD_MODE_FILE, numThreads: Int = 0): Module {
            require(loadMode in 0..3 && numThreads >= 0)
            return Module(Host(ByteBuffer.wrap(File(checkNotNull(modelPath)).readBytes()), ".pte"))
        }
    }
}

class EValue private constructor(private val tensor: Tensor) {
    fun toTensor(): Tensor = tensor

    companion object {
        @JvmStatic
        fun from(tensor: Tensor): EValue = EValue(tensor)
    }
}

class Tensor internal constructor(internal val bytes: ByteBuffer?, private val floats: FloatArray?) {
    fun copyDataInto(dst: FloatBuffer) {
        dst.put(floats)
    }

    companion object {
        @JvmStatic
        fun fromBlobUnsigned(data: ByteBuffer, shape: LongArray): Tensor {
            require(data.isDirect && data.order() == ByteOrder.nativeOrder())
            require(shape.reduce(Long::times) == data.capacity().toLong())
            return Tensor(data, null)
        }
    }
}
